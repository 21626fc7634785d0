//! Reads what `preflight.sh` prints.

use std::net::IpAddr;

use super::Fields;
use crate::facts::{Destination, Listener, PreflightFacts, Reach};
use crate::host::sections::Sections;

/// A line of `ss -ltnp`.
fn listener(line: &str) -> Option<Listener> {
    let ["LISTEN", _, _, socket, ..] = line.split_whitespace().collect::<Vec<&str>>()[..] else {
        return None;
    };
    let (address, port) = socket.rsplit_once(':')?;
    let address = address.split('%').next()?.trim_matches(['[', ']']);
    let address = address.parse::<IpAddr>().ok().map(|ip| ip.to_canonical());
    Some(Listener {
        address: address.filter(|ip| !ip.is_unspecified()),
        port: port.parse().ok()?,
        program: line.split('"').nth(1).map(str::to_owned),
    })
}

fn connection(line: &str) -> Option<(Destination, Reach)> {
    let [address, port, status, said] = line.splitn(4, '|').collect::<Vec<&str>>()[..] else {
        return None;
    };
    let reach = match (status, said) {
        ("0", _) => Reach::Connected,
        (_, "Connection refused") => Reach::Refused,
        // The exit status of `timeout`, in coreutils and in busybox.
        ("124" | "143", _) => Reach::Failed("no answer".to_owned()),
        // The program could not be run.
        ("126" | "127", _) => return None,
        _ => Reach::Failed(said.to_lowercase()),
    };
    let destination = Destination {
        address: address.to_owned(),
        port: port.parse().ok()?,
    };
    Some((destination, reach))
}

/// The answer to `Op::Preflight`; `None` if it is not whole.
pub fn preflight(output: &[u8]) -> Option<PreflightFacts> {
    let sections = Sections::parse(output);
    sections.bytes("end")?;
    let host = Fields::parse(&sections.trimmed("host"));
    Some(PreflightFacts {
        has_service: host.has("service"),
        has_cgroup_v1: host.has("cgroup-v1"),
        bgp_sessions: host.get("bgp-sessions").parse().unwrap_or_default(),
        listeners: sections.rows("listeners", listener),
        drop_ins: sections.each("drop-in").into_iter().collect(),
        connections: sections.rows("connections", connection),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_that_ss_writes_an_address() {
        for (socket, address) in [
            ("*:80", None),
            ("0.0.0.0:80", None),
            ("[::]:80", None),
            (":::80", None),
            ("127.0.0.53%lo:80", Some("127.0.0.53")),
            ("[::ffff:10.0.0.1]:80", Some("10.0.0.1")),
            ("[fe80::1]%eth0:80", Some("fe80::1")),
        ] {
            let line = format!(r#"LISTEN 0 128 {socket} *:* users:(("k3s-server",pid=7,fd=3))"#);
            let expected = Listener {
                address: address.map(|ip| ip.parse().unwrap()),
                port: 80,
                program: Some("k3s-server".to_owned()),
            };
            assert_eq!(listener(&line), Some(expected));
        }
    }
}
