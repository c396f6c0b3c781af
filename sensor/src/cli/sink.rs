//! Writing a long output to a file or to standard output.

use std::{
    io::{self, BufWriter, ErrorKind, Write},
    path::Path,
};

use super::options::output_or_stdout;

/// It keeps its first failure for `close`, so that a walk through the store need not carry it.
pub struct Sink {
    output: BufWriter<Box<dyn Write>>,
    written: io::Result<()>,
}

impl Sink {
    pub fn open(file: Option<&Path>) -> anyhow::Result<Self> {
        Ok(Self { output: BufWriter::new(output_or_stdout(file)?), written: Ok(()) })
    }

    /// Returns whether it is worth going on.
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        if self.written.is_ok() {
            self.written = self.output.write_all(bytes.as_ref());
        }
        self.written.is_ok()
    }

    pub fn is_read(&self) -> bool {
        self.written.is_ok()
    }

    /// Returns whether it is worth going on.
    pub fn flush(&mut self) -> bool {
        if self.written.is_ok() {
            self.written = self.output.flush();
        }
        self.written.is_ok()
    }

    /// A reader that has seen enough is no error.
    pub fn close(mut self) -> io::Result<()> {
        match self.written.and_then(|()| self.output.flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written,
        }
    }
}
