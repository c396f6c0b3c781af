//! Finding agents without their help.

mod ancestry;
mod describe;
mod homes;
mod profiles;
mod runs;
mod scope;

use std::{
    collections::HashSet,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use nix::unistd::{Uid, User};
use sensor_model::{
    event::{Actor, Exec},
    recent::Recent,
    text,
};

use self::{ancestry::RecentNonAgents, runs::Takeover};
pub use self::{
    describe::HostFacts,
    profiles::{candidates, needs_sweeps},
    scope::Scope,
};
use crate::{Origin, inspector::Inspector, survey::SurveyScope};

const ACCOUNT_LIMIT: usize = 1024;
/// For this long, accounts and surveys are not looked at again.
const FRESH_FOR: Duration = Duration::from_secs(5);

/// A process that may be an agent.
#[derive(Clone)]
pub struct Candidate {
    pub actor: Actor,
    pub exec: Exec,
    pub origin: Origin,
    /// It was running before the sensor looked.
    pub adopted: bool,
}

#[derive(Clone)]
struct Account {
    name: String,
    /// As it is spelled.
    home: Option<String>,
}

pub struct Discovery {
    pub scope: Option<Scope>,
    /// Never held during a look-up, which may hang.
    state: Mutex<State>,
}

struct State {
    non_agents: RecentNonAgents,
    /// Each with when it was looked up.
    accounts: Recent<u32, (Account, Instant)>,
    surveyed: HashSet<SurveyScope>,
    surveys_since: Instant,
    takeovers: Vec<Takeover>,
}

impl Discovery {
    pub fn new(scope: Option<Scope>) -> Self {
        let state = State {
            non_agents: RecentNonAgents::new(),
            accounts: Recent::new(ACCOUNT_LIMIT),
            surveyed: HashSet::new(),
            surveys_since: Instant::now(),
            takeovers: Vec::new(),
        };
        Self { scope, state: state.into() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The directory that is asked may hang like a filesystem.
    fn account(&self, uid: u32, inspector: &Inspector) -> Account {
        let known = self.lock().accounts.get(&uid).cloned();
        let nameless = || Account { name: uid.to_string(), home: None };
        match known {
            Some((account, then)) if then.elapsed() < FRESH_FOR || !inspector.reaches_files => {
                account
            }
            None if !inspector.reaches_files => nameless(),
            _ => {
                let user = User::from_uid(Uid::from_raw(uid)).ok().flatten();
                let account = user.map_or_else(nameless, |user| Account {
                    home: Some(text::from_path(&user.dir)),
                    name: user.name,
                });
                self.lock().accounts.insert(uid, (account.clone(), Instant::now()));
                account
            }
        }
    }

    /// Sessions share their marks, so one survey serves all that start together.
    pub fn is_surveyed(&self, scope: &SurveyScope) -> bool {
        if self.lock().surveys_since.elapsed() > FRESH_FOR {
            self.forget_surveys();
        }
        self.lock().surveyed.contains(scope)
    }

    pub fn note_surveyed(&self, scope: SurveyScope) {
        self.lock().surveyed.insert(scope);
    }

    pub fn forget_surveys(&self) {
        let mut state = self.lock();
        state.surveyed.clear();
        state.surveys_since = Instant::now();
    }
}
