//! Accepting an alert, so that it takes effect at once in a session that still runs.

use anyhow::{Context, ensure};
use sensor_host::clock;
use sensor_model::event::Term;
use sensor_store::{Store, StoredAlert};

use super::sensors::Place;
use crate::control::{Request, ask};

pub fn check_acceptable(StoredAlert { record, facts, .. }: &StoredAlert) -> anyhow::Result<()> {
    ensure!(
        !facts.is_empty(),
        "alert {} comes from the deny list or from another host, so there is nothing to teach here. Change that rule, accept it on its host, or use `alerts dismiss`",
        record.id
    );
    Ok(())
}

pub fn duration(term: Option<Term>) -> &'static str {
    match term {
        Some(Term::Once) => "for one more try",
        Some(Term::Session) => "until its session ends",
        None => "for good",
    }
}

/// With no term it is for good, and is stored.
pub fn accept(
    store: &mut Store,
    alert: &StoredAlert,
    term: Option<Term>,
    reason: Option<&str>,
    place: &Place,
) -> anyhow::Result<()> {
    check_acceptable(alert)?;
    let (record, replies) = (&alert.record, place.call_roll());
    let (id, session) = (&record.id, &*record.envelope.session_id);
    let socket = replies.sessions.iter().find(|(_, live)| live.session_id == session);
    // A sensor refuses to answer a process that it watches.
    if let Some(failure) = replies.failures.into_iter().next().filter(|_| socket.is_none()) {
        return Err(failure);
    }
    let permit = |term| {
        let (socket, _) = socket.context(
            "its session has ended. Without --once or --session, it is accepted for good",
        )?;
        ask::<()>(socket, Request::Accept { session: session.into(), alert: id.clone(), term })
    };
    if let Some(term) = term {
        return permit(term).with_context(|| format!("alert {id} cannot be accepted for a while"));
    }
    store.accept(record, reason, clock::now())?;
    if record.refused || record.reverted {
        // The command may be refused at a later step too. A session that misses this takes the
        // acceptance in with its next snapshot.
        let _ = permit(Term::Once);
    }
    Ok(())
}
