//! `agent-sensor top`: its keys, and its round.

mod decisions;
mod heat;
mod screen;
mod source;

use std::{
    io::{self, IsTerminal},
    sync::mpsc::sync_channel,
    thread,
    time::Duration,
};

use anyhow::{Context, ensure};
use clap::Args;
use nix::{
    poll::PollTimeout,
    sys::{
        signal::{SigSet, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers},
};
use sensor_host::{hints::Hints, paint::Paint};
use sensor_model::{event::Term, records::AlertRecord};

use self::{
    decisions::Decisions,
    source::{Scene, Source},
};
use super::{
    output::{has_hung_up, stdout_paint},
    sensors::Place,
};

const KEY_WAIT: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    place: Place,
}

#[derive(Default)]
struct View {
    scene: Scene,
    /// By id, since the lists change beneath the cursor.
    session: Option<String>,
    alert: Option<String>,
    is_on_alerts: bool,
    shows_crossings: bool,
    /// The alert whose story covers the screen.
    opened: Option<AlertRecord>,
    hints: Hints,
    decisions: Decisions,
}

pub fn watch(options: &Options) -> anyhow::Result<()> {
    ensure!(
        io::stdout().is_terminal() && io::stdin().is_terminal(),
        "`top` needs a terminal. For a script, use `agent-sensor sessions --json`"
    );
    // Taken over before any thread starts, so that the terminal is left as it was found.
    let stopping: SigSet = [Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP].into_iter().collect();
    let source = Source::prepare(&options.place)?;
    stopping.thread_block()?;
    let stop = SignalFd::with_flags(&stopping, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
    let mut terminal = ratatui::try_init().context("cannot take over the terminal. Check TERM")?;
    let decisions = Decisions::new(options.place.clone());
    let view = View { hints: options.place.hints(), decisions, ..View::default() };
    let shown = show(&mut terminal, source, view, &stop, stdout_paint());
    // A terminal that has gone needs no restoring.
    let _ = (terminal.show_cursor(), ratatui::try_restore());
    // Dropping it would complain of that on standard error, and panic where that has gone too.
    std::mem::forget(terminal);
    shown
}

fn show(
    terminal: &mut DefaultTerminal,
    source: Source,
    mut view: View,
    stop: &SignalFd,
    paint: Paint,
) -> anyhow::Result<()> {
    let (feed, mut has_changed) = (source.start()?, true);
    // On a terminal that has gone, reading spins and never returns. So it has a thread of its own.
    let (sender, events) = sync_channel(64);
    thread::Builder::new()
        .name("keys".into())
        .spawn(move || while sender.send(event::read()).is_ok() {})?;
    while stop.read_signal()?.is_none() && !has_hung_up(PollTimeout::ZERO) {
        if let Some(scene) = feed.latest() {
            (view.scene, has_changed) = (scene, true);
            view.step(0);
            feed.select(view.session.clone());
        }
        if view.decisions.take_outcome() | std::mem::take(&mut has_changed) {
            terminal.draw(|frame| screen::draw(frame, &view, paint))?;
        }
        if let Ok(event) = events.recv_timeout(KEY_WAIT) {
            has_changed = true;
            if matches!(event?, Event::Key(key) if !view.take(key)) {
                break;
            }
            feed.select(view.session.clone());
        }
    }
    Ok(())
}

/// The id that lies so many places from the chosen one, or else the first.
fn beside<'a>(
    ids: impl Iterator<Item = &'a String>,
    chosen: Option<&String>,
    places: isize,
) -> Option<String> {
    let ids: Vec<&String> = ids.collect();
    let index = ids
        .iter()
        .position(|id| Some(*id) == chosen)
        .map_or(0, |index| index.saturating_add_signed(places));
    ids.get(index).or(ids.last()).map(|id| (*id).clone())
}

impl View {
    fn step(&mut self, places: isize) {
        let (sessions, alerts) = if self.is_on_alerts { (0, places) } else { (places, 0) };
        self.session = beside(
            self.scene.sessions.iter().map(|session| &session.session_id),
            self.session.as_ref(),
            sessions,
        );
        let chosen = self.alert.as_ref().filter(|_| self.is_on_alerts);
        self.alert = beside(self.scene.alerts.iter().map(|alert| &alert.record.id), chosen, alerts);
    }

    /// Only an alert that the user has picked, since a new one may take the first place at any time.
    fn accept(&mut self, term: Option<Term>) {
        let opened = self.opened.take().map(|alert| alert.id);
        match opened.or_else(|| self.alert.clone().filter(|_| self.is_on_alerts)) {
            Some(id) => self.decisions.accept(id, term),
            None => self.decisions.outcome = Some("First pick an alert, with Tab or Enter".into()),
        }
    }

    /// Returns whether to go on.
    fn take(&mut self, key: KeyEvent) -> bool {
        self.decisions.outcome = None;
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char('o') => self.accept(Some(Term::Once)),
            KeyCode::Char('s') => self.accept(Some(Term::Session)),
            KeyCode::Char('A') => self.accept(None),
            _ if self.opened.is_some() => self.opened = None,
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Up | KeyCode::Char('k') => self.step(-1),
            KeyCode::Down | KeyCode::Char('j') => self.step(1),
            KeyCode::PageUp => self.step(-10),
            KeyCode::PageDown => self.step(10),
            KeyCode::Tab | KeyCode::BackTab => self.is_on_alerts = !self.is_on_alerts,
            KeyCode::Char('m') => self.shows_crossings = !self.shows_crossings,
            KeyCode::Enter => {
                let is_chosen = |record: &&AlertRecord| match self.is_on_alerts {
                    true => Some(&record.id) == self.alert.as_ref(),
                    false => Some(&*record.envelope.session_id) == self.session.as_deref(),
                };
                self.opened =
                    self.scene.alerts.iter().map(|alert| &alert.record).find(is_chosen).cloned();
            }
            _ => {}
        }
        true
    }
}
