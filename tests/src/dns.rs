//! A DNS server on loopback that knows only SRV records.

use std::net::{SocketAddr, UdpSocket};
use std::thread::{self, JoinHandle};

const HEADER_LEN: usize = 12;

pub struct DnsServer {
    socket: UdpSocket,
    thread: Option<JoinHandle<()>>,
}

impl DnsServer {
    /// Each record is a name, and a port on `localhost`.
    pub fn start(records: &[(&str, u16)]) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let records = Vec::from_iter(records.iter().map(|&(name, port)| (encoded(name), port)));
        let serving = socket.try_clone().unwrap();
        let thread = thread::spawn(move || {
            let mut query = [0; 1500];
            while let Ok((len @ HEADER_LEN.., client)) = serving.recv_from(&mut query) {
                serving.send_to(&answer(&query[..len], &records), client).unwrap();
            }
        });
        Self { socket, thread: Some(thread) }
    }

    pub fn address(&self) -> SocketAddr {
        self.socket.local_addr().unwrap()
    }
}

impl Drop for DnsServer {
    fn drop(&mut self) {
        if self.socket.send_to(&[], self.address()).is_ok() {
            self.thread.take().map(JoinHandle::join);
        }
    }
}

fn encoded(name: &str) -> Vec<u8> {
    name.split('.').chain([""]).flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat()).collect()
}

fn answer(query: &[u8], records: &[(Vec<u8>, u16)]) -> Vec<u8> {
    const SRV: u16 = 33;
    const NAME_OF_THE_QUESTION: u16 = 0xC000 | HEADER_LEN as u16;
    let words = |words: &[u16]| Vec::from_iter(words.iter().flat_map(|word| word.to_be_bytes()));
    let name = query[HEADER_LEN..].split_inclusive(|&byte| byte == 0).next().unwrap();
    let ports = Vec::from_iter(
        records.iter().filter(|record| record.0.eq_ignore_ascii_case(name)).map(|record| record.1),
    );
    // An authoritative answer, or that there is no such name.
    let flags = if ports.is_empty() { 0x8583 } else { 0x8580 };
    let mut reply =
        [&query[..2], &words(&[flags, 1, ports.len() as u16, 0, 0]), name, &words(&[SRV, 1])].concat();
    let target = encoded("localhost");
    for port in ports {
        // After the name: type, class, two words of TTL, the data's length, priority, weight and port.
        reply.extend(words(&[NAME_OF_THE_QUESTION, SRV, 1, 0, 60, 6 + target.len() as u16, 0, 0, port]));
        reply.extend(&target);
    }
    reply
}
