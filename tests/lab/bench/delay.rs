//! A relay that gives SSH a 50 ms round trip: port 22000 + N on the operator's address leads to host N.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Child;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use crate::harness::{Lab, address};

const ONE_WAY: Duration = Duration::from_millis(25);

fn relay(mut from: TcpStream, mut to: TcpStream) {
    let (sender, receiver) = std::sync::mpsc::channel::<(Instant, Vec<u8>)>();
    to.set_nodelay(true).unwrap();
    spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(n @ 1..) = from.read(&mut buffer) {
            let _ = sender.send((Instant::now() + ONE_WAY, buffer[..n].to_vec()));
        }
    });
    spawn(move || {
        for (due, bytes) in receiver {
            sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&bytes);
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}

pub fn serve(hosts: usize) {
    let listen = |host: usize| {
        let listener = TcpListener::bind(("10.77.0.1", 22000 + host as u16)).unwrap();
        spawn(move || {
            for client in listener.incoming().flatten() {
                // TCP's own handshake.
                sleep(2 * ONE_WAY);
                let server = TcpStream::connect((address(host), 22)).unwrap();
                relay(client.try_clone().unwrap(), server.try_clone().unwrap());
                relay(server, client);
            }
        })
    };
    (1..=hosts)
        .map(listen)
        .collect::<Vec<_>>()
        .into_iter()
        .for_each(|thread| thread.join().unwrap());
}

/// While this lives, every SSH connection in the lab goes through the relay.
pub struct Delayed<'a>(&'a Lab, Child);

impl<'a> Delayed<'a> {
    pub fn start(lab: &'a Lab) -> Self {
        let block = |host: usize| {
            format!(
                "Host {}\n HostName 10.77.0.1\n Port {}\n HostKeyAlias {0}\n",
                address(host),
                22000 + host
            )
        };
        std::fs::write(
            lab.path("home/.ssh/config"),
            (1..=lab.size).map(block).collect::<String>(),
        )
        .unwrap();
        let relay = lab
            .lab(&[
                "run",
                std::env::current_exe().unwrap().to_str().unwrap(),
                "delay",
                &lab.size.to_string(),
            ])
            .spawn()
            .unwrap();
        sleep(Duration::from_secs(1));
        Self(lab, relay)
    }
}

impl Drop for Delayed<'_> {
    fn drop(&mut self) {
        self.1
            .kill()
            .and_then(|()| self.1.wait())
            .and_then(|_| std::fs::remove_file(self.0.path("home/.ssh/config")))
            .unwrap();
    }
}
