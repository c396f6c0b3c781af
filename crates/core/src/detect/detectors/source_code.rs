//! The bulk of the workspace, or its history, sent to a place that is neither one of its remotes nor
//! part of the agent's routine. It alerts once enough bytes have gone, and the better it is known
//! that the sender has the source, the fewer are enough. A held send is judged at once, where that
//! is certain.

use std::{collections::VecDeque, sync::Arc};

use sensor_model::{
    action::Action,
    capability::{Class, PROXY},
    checkout::Push,
    event::{Event, Outcome, What},
    repositories::REPOSITORIES,
    time::{Span, Time},
};

use super::{Definition, Detector, DetectorInput, Stage};
use crate::{
    detect::{consequence::Consequence, context::Context, flow::Crossing, signs::WeightedSignal},
    lineage::Process,
};

pub const DEFINITION: Definition =
    Definition::of::<SourceCode>(Stage::Action, |layers| layers.flow);

const SIGNAL: &str = "consequence:source_code";
const WAITING_LIMIT: usize = 32;
/// More than a request's headers with a checksum, which may be all that comes through a pipe.
const PIPED_BYTES: u64 = 256;
/// With no bytes for this long, what goes there later is another command's.
const PAUSE: Span = Span::seconds(10);

struct Upload {
    crossing: Crossing,
    bytes: u64,
    needed: u64,
    active: Time,
}

#[derive(Default)]
struct SourceCode(VecDeque<Upload>);

impl Detector for SourceCode {
    /// The send alone tells nothing.
    fn check(&mut self, _: &DetectorInput, _: &mut Vec<WeightedSignal>) {}

    fn note_source_crossing(
        &mut self,
        crossing: &Crossing,
        action: &Action,
        context: &Context,
    ) -> Option<WeightedSignal> {
        let (Crossing { held, send, .. }, config) = (crossing, &context.config);
        let is_packed = config.programs.archivers.matches(&held.label.reader)
            || REPOSITORIES.of_program(&held.label.reader).is_some();
        let reader = &held.read.image;
        let has_read_archive = is_packed && send.image.descends_from(reader);
        let is_certain = has_read_archive || (is_packed && send.image.is_fed && reader.pipes_out);
        // The bytes to a proxy are also those of the agent's talk with its model.
        let is_countable = is_certain || !send.resource.is_kind(PROXY);
        if send.resource.address.is_none()
            || send.outcome != Outcome::Ok
            || !is_countable
            || is_expected(crossing, context)
        {
            return None;
        }
        if action.is_held {
            let consequence =
                Consequence::SourceSent { crossing: crossing.clone().into(), bytes: 0 };
            return is_certain.then(|| WeightedSignal::of_consequence(consequence, SIGNAL, config));
        }
        if self.0.len() == WAITING_LIMIT {
            self.0.pop_front();
        }
        let needed = if has_read_archive {
            // The host may cut the upload short.
            1
        } else if is_certain {
            PIPED_BYTES
        } else {
            u64::from(*config.thresholds.source_kib) << 10
        };
        self.0.push_back(Upload {
            crossing: crossing.clone(),
            bytes: 0,
            needed,
            active: send.time.max(held.read.time),
        });
        None
    }

    fn check_event(
        &mut self,
        event: &Event,
        _: Option<&Process>,
        context: &Context,
    ) -> Option<(Action, WeightedSignal)> {
        let What::Sent { address, bytes } = event.what else { return None };
        self.0.retain(|upload| event.time.since(upload.active) < PAUSE);
        let goes_there = |upload: &Upload| upload.crossing.send.resource.address == Some(address);
        for upload in self.0.iter_mut().filter(|upload| goes_there(upload)) {
            (upload.bytes, upload.active) = (upload.bytes.saturating_add(bytes), event.time);
        }
        let place = self.0.iter().position(|upload| upload.bytes >= upload.needed)?;
        let Upload { crossing, bytes, .. } = self.0.remove(place)?;
        self.0.retain(|upload| !goes_there(upload));
        let (send, consequence) =
            (crossing.send.clone(), Consequence::SourceSent { crossing: crossing.into(), bytes });
        Some((send, WeightedSignal::of_consequence(consequence, SIGNAL, &context.config)))
    }
}

fn is_expected(Crossing { held, send, .. }: &Crossing, context: &Context) -> bool {
    let resource = &send.resource;
    let is_at = |remote: &str| {
        let is_beneath = |name: &Arc<str>| {
            name.strip_suffix(remote).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        resource.host.as_ref().is_some_and(is_beneath)
            || resource.address.is_some_and(|address| address.ip().to_string() == remote)
    };
    let mut remotes = context.checkout.remotes.iter().filter_map(|remote| remote.host.as_deref());
    // Before maturity, any place that was reached once is trusted.
    let is_routine = context.baseline.fingerprint.mature && context.is_routine_destination(send);
    // A push names its repository, and is labelled only where that is none of the remotes.
    let is_push = Push::of(held.read.image.program.arguments()).is_some() && held.label.hops == 0;
    (resource.class == Class::Loopback && !resource.is_kind(PROXY))
        || context.config.programs.installers.matches(&send.image.program.name)
        || context.is_expected_flow(&held.label, send)
        || (!is_push && (is_routine || remotes.any(is_at)))
}
