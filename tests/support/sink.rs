//! A stranger's host, which keeps all that it is sent.

use std::{
    io::Read,
    net::{TcpListener, UdpSocket},
    sync::{Arc, Mutex},
    thread,
};

#[derive(Clone, Default)]
pub struct Sink(Arc<Mutex<Vec<u8>>>);

impl Sink {
    /// On TCP and UDP. It lasts as long as the test's process.
    pub fn start(address: &str) -> Self {
        let sink = Self::default();
        let (datagrams, theirs) = (UdpSocket::bind(address).unwrap(), sink.clone());
        thread::spawn(move || theirs.keep(|buffer| datagrams.recv(buffer).unwrap_or(0)));
        let (streams, theirs) = (TcpListener::bind(address).unwrap(), sink.clone());
        thread::spawn(move || {
            for mut client in streams.incoming().flatten() {
                let theirs = theirs.clone();
                thread::spawn(move || theirs.keep(|buffer| client.read(buffer).unwrap_or(0)));
            }
        });
        sink
    }

    fn keep(&self, mut receive: impl FnMut(&mut [u8]) -> usize) {
        let mut buffer = [0; 4096];
        while let count @ 1.. = receive(&mut buffer) {
            self.0.lock().unwrap().extend(&buffer[..count]);
        }
    }

    pub fn received(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap()).into_owned()
    }
}
