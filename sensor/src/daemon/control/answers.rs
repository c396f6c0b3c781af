//! Answering a request, for the daemon and for a `run`.

use std::os::fd::AsFd;

use nix::unistd::geteuid;
use sensor_capture::Capture;
use sensor_common::NO_SESSION;
use sensor_host::console::{self, Level};
use sensor_model::{records::AlertRecord, time::Time, verdict::Halt};
use sensor_store::{Store, StoreError};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Answer, Asked, Request, server::UNKNOWN_CALLER};
use crate::engine::{Engine, Followed};

const ENDED: &str = "that session has just ended";
const RECENT_ALERTS: u32 = 30;

#[derive(Serialize, Deserialize)]
pub struct RecentAlert {
    pub record: AlertRecord,
    pub is_open: bool,
}

impl RecentAlert {
    pub fn all_in(store: &Store) -> Result<Vec<Self>, StoreError> {
        let alerts = store.latest_alerts(RECENT_ALERTS)?.into_iter();
        Ok(alerts.map(|alert| Self { is_open: alert.is_open(), record: alert.record }).collect())
    }
}

impl Asked {
    /// Refuses any watched process.
    pub fn admit(&self, capture: &Capture) -> Result<(), String> {
        let caller = capture.probes.inspect(self.caller.as_fd()).ok_or(UNKNOWN_CALLER)?;
        if caller.session == NO_SESSION {
            return Ok(());
        }
        console::say(format_args!(
            "the control socket has refused process {}, which is watched",
            caller.pid
        ));
        Err("this process is watched as part of an agent's session, and so is refused. Ask from a shell of your own".into())
    }

    /// For the requests that are about sessions.
    pub fn answer_for<'a>(
        &self,
        mut sessions: impl Iterator<Item = &'a mut Followed>,
        engine: &mut Engine,
        now: Time,
    ) -> Answer {
        let id = match &self.request {
            Request::Status => {
                return Err("this is the socket of a `run`. Name the daemon's".into());
            }
            Request::Run(_) => {
                return Err("only root may announce a `run`, and only to the daemon".into());
            }
            Request::Permission => return Ok(Value::Null),
            Request::Sessions => {
                let overview = |followed: &mut Followed| {
                    // The caller may be about to read the store.
                    engine.keep_trail(followed);
                    followed.overview()
                };
                return Ok(json!(sessions.map(overview).collect::<Vec<_>>()));
            }
            Request::Alerts => {
                return Ok(json!(
                    engine
                        .store_writer
                        .attempt(|store| RecentAlert::all_in(store))
                        .unwrap_or_default()
                ));
            }
            Request::Detail(id) => {
                return Ok(json!(
                    sessions
                        .find(|followed| followed.start.session_id == *id)
                        .ok_or(ENDED)?
                        .detail()
                ));
            }
            Request::Resume(id) | Request::Kill(id) => id,
        };
        // The control group may look, and no more.
        if self.uid != 0 && self.uid != geteuid().as_raw() {
            return Err("only root may resume or kill a session of this sensor. Use sudo".into());
        }
        let followed = sessions.find(|followed| followed.start.session_id == *id).ok_or(ENDED)?;
        let (done, is_whole) = match self.request {
            Request::Kill(_) => ("killed", engine.halt(followed, Halt::Killed)),
            _ => ("resumed", engine.release(followed, now)?),
        };
        if !is_whole {
            return Err(format!(
                "not all of its processes could be {done}. Give the sensor CAP_KILL"
            ));
        }
        console::say_at(
            Level::Notice,
            format_args!("session {id} was {done} by user {}", self.uid),
        );
        Ok(json!(followed.overview()))
    }
}
