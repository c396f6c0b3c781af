//! The trace of a run. A thread of its own writes it, so that a slow reader holds up no alert.

use std::{
    fs::File,
    io::{self, Write},
    sync::mpsc::{SyncSender, TrySendError, sync_channel},
    thread::{self, JoinHandle},
};

use sensor_export::{report_write_failure, size_limit};
use sensor_host::console;
use sensor_model::{config::Mebibytes, event::Event, trace::TraceWriter};

/// Each is at most the 32 KiB that the compressor hands over.
const WAITING_CHUNKS: usize = 1024;

struct Handover(SyncSender<Vec<u8>>);

impl Write for Handover {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.0.try_send(bytes.to_vec()) {
            Err(TrySendError::Full(_)) => Err(io::Error::other("it is not being read")),
            // A thread that has ended has said why.
            Ok(()) | Err(TrySendError::Disconnected(_)) => Ok(bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// It records for as long as the trace can be written. One that is given up is only cut short.
#[derive(Default)]
pub struct Recorder(Option<(String, TraceWriter<Handover>, JoinHandle<()>)>);

impl Recorder {
    pub fn start(name: String, mut file: File, limit: Mebibytes) -> anyhow::Result<Self> {
        let ((sender, chunks), own_name) = (sync_channel::<Vec<u8>>(WAITING_CHUNKS), name.clone());
        let thread = thread::Builder::new().name("trace".into()).spawn(move || {
            for chunk in chunks {
                if size_limit::is_reached(&file, limit) {
                    return console::say(size_limit::message(
                        &own_name,
                        limit,
                        "is cut short there",
                    ));
                }
                if let Err(error) = file.write_all(&chunk) {
                    return report_write_failure(&own_name, &error);
                }
            }
        })?;
        Ok(Self(Some((name, TraceWriter::new(Handover(sender))?, thread))))
    }

    pub fn write(&mut self, event: &Event) {
        if let Some((name, writer, _)) = &mut self.0
            && let Err(error) = writer.write(event)
        {
            report_write_failure(name, &error);
            self.0 = None;
        }
    }

    /// Waits until all is written.
    pub fn close(self) {
        if let Some((_, writer, thread)) = self.0 {
            drop(writer);
            // Panics abort, so there is no failure to hear of.
            let _ = thread.join();
        }
    }
}
