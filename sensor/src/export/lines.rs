//! JSON Lines files, each written by a thread of its own, so that a slow reader holds up no alert.

use std::{
    fs::File,
    io::{self, Write},
    mem,
    sync::mpsc::{SyncSender, TrySendError, sync_channel},
    thread::{self, JoinHandle},
};

use super::json;
use crate::console;

const CHUNK_BYTES: usize = 1 << 16;
const WAITING_CHUNKS: usize = 1024;

/// What happens when a file has fallen too far behind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// The file is given up.
    Live,
    /// The sensor waits for it.
    Replay,
}

/// It writes whole lines only, so several runs can append to one file.
pub struct LineFile {
    name: String,
    pace: Pace,
    buffer: Vec<u8>,
    /// None once the file has been given up.
    writer: Option<(SyncSender<Vec<u8>>, JoinHandle<bool>)>,
}

impl LineFile {
    pub fn new(name: String, mut file: File, pace: Pace) -> io::Result<Self> {
        let (sender, chunks) = sync_channel::<Vec<u8>>(WAITING_CHUNKS);
        let own_name = name.clone();
        let thread = thread::Builder::new().name("output".into()).spawn(move || {
            let written = chunks.iter().try_for_each(|chunk| file.write_all(&chunk));
            written.inspect_err(|error| report_write_failure(&own_name, error)).is_ok()
        })?;
        Ok(Self { name, pace, buffer: Vec::new(), writer: Some((sender, thread)) })
    }

    pub fn write(&mut self, record: &impl serde::Serialize) {
        self.buffer.extend(json::to_line(record));
        if self.buffer.len() >= CHUNK_BYTES {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        let chunk = mem::take(&mut self.buffer);
        let Some((sender, _)) = self.writer.as_ref().filter(|_| !chunk.is_empty()) else { return };
        match sender.try_send(chunk) {
            // A thread that has ended has said why.
            Ok(()) | Err(TrySendError::Disconnected(_)) => {}
            Err(TrySendError::Full(chunk)) if self.pace == Pace::Replay => drop(sender.send(chunk)),
            Err(TrySendError::Full(_)) => {
                console::say(format_args!(
                    "{} is not being read. Keep its reader running, or write to a file; nothing more goes there",
                    self.name
                ));
                self.writer = None;
            }
        }
    }

    /// Waits until all is written, and returns whether it was.
    pub fn close(mut self) -> bool {
        self.flush();
        self.writer.is_some_and(|(sender, thread)| {
            drop(sender);
            thread.join().unwrap_or(false)
        })
    }
}

pub fn report_write_failure(name: &str, error: &io::Error) {
    console::say(format_args!(
        "cannot write to {name}: {error}. Free some space or choose another file; nothing more goes there"
    ));
}
