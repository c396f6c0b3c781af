//! A name server in the test's own network namespace.

use std::{
    collections::HashMap,
    io::{Read, Write},
    net::{Ipv4Addr, TcpListener, UdpSocket},
    sync::{Arc, Mutex},
    thread,
};

use simple_dns::{CLASS, Packet, QTYPE, RCODE, ResourceRecord, TYPE, rdata::RData};

/// It lasts as long as the test's process.
#[derive(Clone)]
pub struct NameServer(Arc<Mutex<HashMap<String, Ipv4Addr>>>);

impl NameServer {
    /// A sandbox's resolver is at 127.0.0.1.
    pub fn start(address: &str) -> Self {
        let server = Self(Arc::default());
        let (datagrams, theirs) = (UdpSocket::bind((address, 53)).unwrap(), server.clone());
        thread::spawn(move || {
            let mut question = [0; 512];
            while let Ok((length, client)) = datagrams.recv_from(&mut question) {
                datagrams.send_to(&theirs.answer(&question[..length]), client).unwrap();
            }
        });
        let (streams, theirs) = (TcpListener::bind((address, 53)).unwrap(), server.clone());
        thread::spawn(move || {
            for mut client in streams.incoming().flatten() {
                let mut length = [0; 2];
                while client.read_exact(&mut length).is_ok() {
                    let mut question = vec![0; u16::from_be_bytes(length).into()];
                    client.read_exact(&mut question).unwrap();
                    let answer = theirs.answer(&question);
                    client
                        .write_all(&[&(answer.len() as u16).to_be_bytes(), &answer[..]].concat())
                        .unwrap();
                }
            }
        });
        server
    }

    pub fn point(&self, name: &str, address: &str) {
        self.0.lock().unwrap().insert(name.into(), address.parse().unwrap());
    }

    fn answer(&self, question: &[u8]) -> Vec<u8> {
        let Ok(packet) = Packet::parse(question) else { return Vec::new() };
        let mut reply = packet.into_reply();
        let asked = reply.questions[0].clone();
        reply.set_flags(simple_dns::PacketFlag::RECURSION_AVAILABLE);
        match self.0.lock().unwrap().get(&asked.qname.to_string().to_lowercase()) {
            None => *reply.rcode_mut() = RCODE::NameError,
            Some(address) if asked.qtype == QTYPE::TYPE(TYPE::A) => {
                reply.answers.push(ResourceRecord::new(
                    asked.qname,
                    CLASS::IN,
                    60,
                    RData::A((*address).into()),
                ));
            }
            Some(_) => {}
        }
        reply.build_bytes_vec_compressed().unwrap()
    }
}
