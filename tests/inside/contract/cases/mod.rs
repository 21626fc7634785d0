//! The cases, and the operations as they use them.

mod files;
mod services;
mod transactions;

pub use files::*;
pub use services::*;
pub use transactions::*;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{OnDisk, Rig};
use crate::config::{Environment, HookPoint, HostId};
use crate::digest::Digest;
use crate::exec::Driver;
use crate::facts::{Destination, HostFacts, InstallPaths, Listener, Reach};
use crate::host::answer::{self, Remains};
use crate::host::{
    self, Attempt, DetachedPod, Holder, HostError, Machine, Op, Payload, TransactionEnd, Transfer,
};
use crate::k0s::{Role, requirements};
use crate::k8s::resources::NodeName;
use crate::observe;
use crate::plan::{
    Apply, Approval, Bundle, Change, Command, Commit, Request, RunCommand, StagedFile, StampNote,
    Wipe,
};
use crate::render::Access;

const ODD: &str = "/srv/it's \"odd\" $(id) `id` *;|é/-a b ";
const OTHER: &str = "/srv/other";
const BINARY: &str = "/usr/local/bin/k0s";
const UNIT: &str = "/etc/systemd/system/k0sworker.service";
pub const ENV: &str = "/etc/k0s/k0sworker.env";
const STATE_JSON: &str = "/var/lib/muster/state.json";
/// As much of k0s as the scripts need.
const K0S: &str = "#!/bin/sh\ncase $1 in\nversion) echo v1.34.3+k0s.0 ;;\nconfig) ! grep 'not a range' \"$4\" ;;\n\
    sysinfo) grep -q localhost /etc/hosts || { echo 'Name resolution: localhost: error: no such host'; exit 1; } ;;\n\
    ctr) [ $3 != import ] || test -e \"$7\" ;;\n\
    *) [ \"$2\" = --help ] || { echo starting; exec sleep 9999; } ;;\nesac\n";
const UNIT_TEXT: &str = "[Service]\nEnvironmentFile=/etc/k0s/k0sworker.env\nExecStart=/usr/local/bin/k0s worker --token-file=/none\n\
    [Install]\nWantedBy=multi-user.target\n";

fn paths() -> InstallPaths {
    InstallPaths {
        service: "k0sworker",
        binary: Some(BINARY.to_owned()),
        data_dir: "/var/lib/k0s".to_owned(),
        kubelet_dir: "/var/lib/k0s/kubelet".to_owned(),
        config: "/etc/k0s/k0s.yaml".to_owned(),
        token: "/etc/k0s/k0stoken".to_owned(),
    }
}

pub fn wipe() -> Wipe {
    let files = vec![BINARY.to_owned(), ODD.to_owned()];
    Wipe {
        paths: paths(),
        files,
        users: Vec::new(),
        keep: Vec::new(),
        staged: Vec::new(),
        owes_hook: false,
        kills_api_server: true,
    }
}

fn on_disk(text: &str, mode: u32, owner: &str) -> OnDisk {
    Some((text.to_owned(), mode, owner.to_owned()))
}

pub fn transfer(place: &StagedFile, payload: Payload) -> Transfer {
    Transfer {
        place: place.clone(),
        access: Access::root(0o750),
        payload,
        expected: None,
        tag: "tag".to_owned(),
    }
}

pub fn download(url: String) -> Payload {
    Payload::Url {
        url,
        environment: [("no_proxy".to_owned(), "*".to_owned())].into(),
    }
}

pub fn run_command(command: &str, attempt: &str) -> Op {
    Op::Run {
        command: RunCommand {
            command: command.to_owned(),
            environment: Environment::new(),
            node: None,
            run: "run".to_owned(),
            passed_since: 0,
        },
        attempt: attempt.to_owned(),
    }
}

pub fn restart(transaction: &str) -> Op {
    Op::Restart {
        paths: paths(),
        transaction: transaction.to_owned(),
    }
}

fn end(transaction: &str, verdict: TransactionEnd) -> Op {
    Op::EndTransaction {
        transaction: transaction.to_owned(),
        verdict,
    }
}

fn commit(transaction: &str, changes: Vec<Change>, timer: Option<Duration>) -> Op {
    Op::Commit {
        commit: Commit::new(&paths(), changes),
        transaction: transaction.to_owned(),
        timer,
    }
}

async fn eventually(what: &str, holds: impl Fn() -> bool) {
    for _ in 0..300 {
        if holds() {
            return;
        }
        sleep(Duration::from_millis(100)).await;
    }
    panic!("gave up waiting until {what}");
}

pub struct Host(pub Arc<dyn Machine>);

impl Host {
    /// A host whose service runs, with `A=1`.
    pub async fn installed(rig: &impl Rig) -> Self {
        let host = Self(rig.machine());
        let changes = vec![
            host.put(BINARY, K0S).await,
            host.put(UNIT, UNIT_TEXT).await,
            host.put(ENV, "A=1\n").await,
        ];
        host.commit("install", changes, None).await.unwrap();
        host.ok(restart("install")).await;
        host.end("install", TransactionEnd::Confirm).await;
        host.tidy().await;
        host
    }

    async fn run(&self, op: Op) -> Result<Vec<u8>, HostError> {
        host::run_with_retries(&*self.0, &op).await
    }

    pub async fn ok(&self, op: Op) -> Vec<u8> {
        self.run(op).await.unwrap()
    }

    /// Requires the same answer both times.
    async fn twice(&self, op: Op) -> Vec<u8> {
        let first = self.ok(op.clone()).await;
        assert_eq!(self.ok(op).await, first);
        first
    }

    pub async fn fails(&self, op: Op, words: &str) {
        let error = self.run(op).await.unwrap_err();
        assert!(
            matches!(error, HostError::Failed { .. }) && error.to_string().contains(words),
            "{error}"
        );
    }

    pub async fn facts(&self, files: &[&str]) -> HostFacts {
        observe::host(
            &*self.0,
            &paths(),
            files.iter().map(|path| path.to_string()).collect(),
            true,
        )
        .await
        .unwrap()
    }

    /// The value of `A` in the running process.
    async fn variable(&self) -> String {
        // systemd reports a service as started a moment before its program runs.
        sleep(Duration::from_millis(300)).await;
        answer::health(
            &self
                .ok(Op::Health {
                    paths: paths(),
                    exits: true,
                })
                .await,
        )
        .environment["A"]
            .clone()
    }

    pub async fn stage_at(&self, place: &StagedFile, text: &str) {
        self.ok(Op::Stage(vec![transfer(place, Payload::Text(text.into()))]))
            .await;
    }

    async fn put(&self, path: &str, text: &str) -> Change {
        self.stage_at(&StagedFile::beside(path), text).await;
        Change::Put(StagedFile::beside(path))
    }

    pub async fn commit(
        &self,
        id: &str,
        changes: Vec<Change>,
        timer: Option<Duration>,
    ) -> Result<Vec<u8>, HostError> {
        self.run(commit(id, changes, timer)).await
    }

    /// Returns whether it was rolled back.
    pub async fn end(&self, id: &str, verdict: TransactionEnd) -> bool {
        answer::was_rolled_back(&self.twice(end(id, verdict)).await)
    }

    async fn tidy(&self) {
        self.twice(Op::Tidy { paths: paths() }).await;
    }

    pub async fn reset(&self, wipe: Wipe) -> Remains {
        answer::remains(&self.ok(Op::Reset(wipe)).await)
    }
}
