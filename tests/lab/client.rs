//! A client that counts failed requests: `client NAME=ADDRESS:PORT...`. Until its input ends it
//! sends each server 20 requests a second, and waits for none before it sends the next. Standard error
//! gets the time and the cause of each server's first failures.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{interval, timeout};

const INTERVAL: Duration = Duration::from_millis(50);
/// Less than TCP's first retransmission, so that a lost packet counts as a failure.
const PATIENCE: Duration = Duration::from_millis(950);

async fn request(server: SocketAddr) -> std::io::Result<bool> {
    let mut stream = TcpStream::connect(server).await?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await?;
    Ok(answer.contains(" 200 ") && answer.ends_with("ok\n"))
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let mut servers: Vec<(String, SocketAddr, JoinSet<Option<String>>)> = Vec::new();
    for argument in std::env::args().skip(1) {
        let (name, address) = argument.split_once('=').unwrap();
        servers.push((name.to_owned(), address.parse().unwrap(), JoinSet::new()));
    }
    let input = tokio::task::spawn_blocking(|| std::io::read_to_string(std::io::stdin()));
    let mut ticks = interval(INTERVAL);
    while !input.is_finished() {
        ticks.tick().await;
        for (_, address, requests) in &mut servers {
            let answer = timeout(PATIENCE, request(*address));
            requests.spawn(async {
                match answer.await {
                    Ok(Ok(true)) => None,
                    failure => Some(format!(
                        "{} {failure:?}",
                        humantime::format_rfc3339_millis(SystemTime::now())
                    )),
                }
            });
        }
    }
    for (name, _, requests) in servers {
        let results = requests.join_all().await;
        for failure in results.iter().flatten().take(5) {
            eprintln!("{name}: {failure}");
        }
        let failed = results.iter().flatten().count();
        println!("{name}: {failed} of {} requests failed", results.len());
    }
}
