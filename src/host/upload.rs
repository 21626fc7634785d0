//! Sends a file that is too large to travel inside `stage.sh`.
//!
//! sshd lets one channel have 2 MB under way, which at a 50 ms round trip is 40 MB a second. So a
//! large file goes in parts, over as many further channels as the host will open.

use std::io::SeekFrom;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::future::{join_all, try_join_all};
use tokio::fs::File;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncSeekExt, AsyncWrite, AsyncWriteExt};

use super::launcher::{Launcher, ShellSession, check};
use super::{HostError, Op, Payload, Transfer, scripts};

const MIB: u64 = 1 << 20;
const CHUNK: usize = 256 << 10;
/// sshd allows ten sessions, and the lock and the API's requests may need six.
const MOST_PARTS: u64 = 4;
/// A smaller part would not make up for the round trips that open its channel.
const SMALLEST_PART: u64 = 16 * MIB;

type Input = dyn AsyncWrite + Send + Unpin;

/// A file that `stage.sh` is waiting for.
pub struct PendingUpload<'a> {
    transfer: &'a Transfer,
    /// Where other processes can reach the file that the script has open.
    open_as: String,
}

/// A local file on its way.
struct UploadSource<'a> {
    path: &'a Path,
    sent: &'a AtomicU64,
}

impl UploadSource<'_> {
    /// A write that fails is explained by the script's exit.
    async fn copy(&self, range: Range<u64>, input: &mut Input) -> std::io::Result<()> {
        let mut file = File::open(self.path).await?;
        file.seek(SeekFrom::Start(range.start)).await?;
        let mut part = file.take(range.end - range.start);
        let mut buffer = vec![0; CHUNK];
        while let n @ 1.. = part.read(&mut buffer).await? {
            if input.write_all(&buffer[..n]).await.is_err() {
                break;
            }
            self.sent.fetch_add(n as u64, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn send(&self, range: Range<u64>, input: &mut Input) -> Result<(), HostError> {
        let copied = self.copy(range, input).await;
        copied.map_err(|error| HostError::local(self.path, error))
    }

    /// Through a `stage-part.sh`.
    async fn send_part(&self, range: Range<u64>, session: ShellSession) -> Result<(), HostError> {
        let ShellSession {
            mut stdin,
            mut exit,
            stdout: _unread,
        } = session;
        let feeding = async move {
            let offset = format!("{}\n", range.start / MIB);
            let _ = stdin.write_all(offset.as_bytes()).await;
            self.send(range, &mut stdin).await?;
            let _ = stdin.shutdown().await;
            Ok::<(), HostError>(())
        };
        // A script that ends early stops reading, and the writer would wait for ever.
        let exit = tokio::select! {
            fed = feeding => {
                fed?;
                exit.await
            }
            early = &mut exit => early,
        };
        check("staging files", &exit?)
    }
}

impl<'a> PendingUpload<'a> {
    /// `None` for any other operation, or if the script has failed before it opened the file.
    pub async fn begin(op: &'a Op, session: &mut ShellSession) -> Result<Option<Self>, HostError> {
        let Op::Stage(files) = op else {
            return Ok(None);
        };
        let Some(transfer) = files.iter().find(|file| file.is_streamed()) else {
            return Ok(None);
        };
        let mut line = String::new();
        let reading = session.stdout.read_line(&mut line);
        reading.await.map_err(HostError::dropped)?;
        Ok(line.strip_suffix('\n').map(|open_as| Self {
            transfer,
            open_as: open_as.to_owned(),
        }))
    }

    /// A host that refuses a session, as one with a low `MaxSessions` does, gets fewer parts.
    async fn open_channels(&self, launcher: &Launcher, size: u64) -> Vec<ShellSession> {
        let script = scripts::for_part(&self.transfer.place, &self.open_as);
        let parts = (size / SMALLEST_PART).min(MOST_PARTS);
        let sessions = join_all((1..parts).map(|_| launcher.start_as_root(&script))).await;
        sessions.into_iter().flatten().collect()
    }

    async fn send_local(
        &self,
        launcher: &Launcher,
        source: UploadSource<'_>,
        input: &mut Input,
    ) -> Result<(), HostError> {
        let metadata = tokio::fs::metadata(source.path).await;
        let size = metadata
            .map_err(|error| HostError::local(source.path, error))?
            .len();
        let sessions = self.open_channels(launcher, size).await;
        let length = size
            .div_ceil(sessions.len() as u64 + 1)
            .next_multiple_of(MIB);
        source.sent.store(0, Ordering::Relaxed);
        let others = (1..)
            .zip(sessions)
            .map(|(n, session)| source.send_part(n * length..(n + 1) * length, session));
        tokio::try_join!(source.send(0..length, input), try_join_all(others))?;
        Ok(())
    }

    /// The first part goes to `input`, the script's own. All others are written when this returns.
    pub async fn send(&self, launcher: &Launcher, input: &mut Input) -> Result<(), HostError> {
        match &self.transfer.payload {
            Payload::Local { path, sent } => {
                self.send_local(launcher, UploadSource { path, sent }, input)
                    .await?
            }
            Payload::Text(text) => drop(input.write_all(text.as_bytes()).await),
            Payload::Bytes(_) | Payload::Url { .. } | Payload::Staged => {}
        }
        Ok(())
    }
}
