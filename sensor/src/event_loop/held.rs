//! Giving held calls their verdicts.

use std::time::{Duration, Instant};

use sensor_capture::protocol::{HeldId, Request};
use sensor_common::SessionNumber;
use sensor_core::session::Refusal;
use sensor_model::{
    event::{Event, Explanation, Term, What},
    text::{Printable, shorten},
    verdict::Halt,
};
use serde_json::Value;

use super::{EventLoop, Notice};
use crate::control::Answer;

/// Far below the time for which a call waits.
const ALIVE_INTERVAL: Duration = Duration::from_millis(200);
/// So that the line fits a pipe's buffer in one write.
const SUMMARY_WIDTH: usize = 400;

impl EventLoop {
    /// Where it is refused, `Notice::Refused` follows.
    pub(super) fn judge_held(&mut self, session: SessionNumber, id: HeldId, event: Event) {
        let time = event.time;
        self.handle(session, event);
        // First, so that a copy of a secret is marked before anything goes on to read it.
        self.announce_sensitive_files();
        let judged = self.sessions.get_mut(&session).map(|watched| &mut watched.session);
        let ends_process = match judged {
            Some(objecting) if objecting.must_refuse_call() => objecting.refusal_ends_process(),
            mut judged => {
                let without_datagrams =
                    judged.as_mut().map(|judged| judged.take_processes_without_datagrams());
                return self.capture.requests.send(&Request::Allow {
                    id,
                    sends_need_verdict: judged
                        .is_some_and(|judged| judged.judge.sends_need_verdict()),
                    without_datagrams: without_datagrams.unwrap_or_default(),
                });
            }
        };
        // One that has been answered for want of a verdict is judged as the probes report it.
        if !self.capture.requests.refuse(id, ends_process) {
            return;
        }
        self.handle(session, Event { time, what: What::Refused });
        let Some(watched) = self.sessions.get_mut(&session) else { return };
        let Some(refusal) = watched.session.take_refusal() else { return };
        let Refusal {
            incident,
            summary,
            can_be_accepted,
            should_freeze,
            outputs,
            peers,
            processes,
            handed_over,
        } = refusal;
        let accept = format!("alerts accept {} --once", watched.alert_id(&incident));
        let remedy = match can_be_accepted {
            true => format!(
                "who can allow it from their own terminal with `{}`",
                self.engine.outputs.hints.command(&accept)
            ),
            false => "who can change the deny list".into(),
        };
        let summary = shorten(&summary, SUMMARY_WIDTH);
        let line = format!(
            "agent-sensor {}. Do not try another way. Ask the user, {remedy}.\n",
            Printable(&summary)
        );
        if !handed_over.is_empty() {
            self.engine.end_processes(watched, handed_over);
        }
        if should_freeze {
            self.engine.halt(watched, Halt::Frozen);
            self.engine.say_frozen(watched);
        }
        self.notices.push(Notice::Refused(id, Explanation { line, outputs, peers, processes }));
    }

    /// The capture process tells a judge that is behind from one that has stopped.
    pub(super) fn send_keepalive(&mut self) {
        if self.engine.config.refuses_any() && self.last_keepalive.elapsed() >= ALIVE_INTERVAL {
            self.last_keepalive = Instant::now();
            self.capture.requests.send(&Request::Alive);
        }
    }

    pub(super) fn permit(&mut self, session_id: &str, alert_id: &str, term: Term) -> Answer {
        let found =
            self.sessions.iter_mut().find(|(_, watched)| watched.start.session_id == session_id);
        let (&session, watched) = found.ok_or("its session has ended")?;
        watched.take_baseline();
        let incidents = watched.session.judge.open_alerts().map(|alert| &alert.incident);
        let incident = incidents.filter(|incident| watched.alert_id(incident) == alert_id).last();
        let incident = incident.ok_or("its session no longer has it open. Have the agent try again, and accept the new alert")?.clone();
        let time = watched.reached;
        self.handle(session, Event { time, what: What::Permitted { incident, term } });
        Ok(Value::Null)
    }
}
