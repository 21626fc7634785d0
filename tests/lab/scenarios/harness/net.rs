//! Programs and requests on the lab's network.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{LAB, Ran, address};

/// The lab's network, which threads can share.
#[derive(Clone)]
pub struct Net {
    pub(super) name: String,
    pub(super) suite: &'static str,
    pub dir: PathBuf,
}

impl Net {
    pub fn lab(&self, args: &[&str]) -> Command {
        let mut command = Command::new(LAB);
        command
            .args(args)
            .env("LAB", &self.name)
            .env("SUITE", self.suite)
            .env_remove("SSH_AUTH_SOCK");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        if self.dir.exists() && args[0] == "run" {
            command.current_dir(&self.dir);
        }
        command
    }

    /// One of the lab's own commands, and what it printed.
    #[track_caller]
    pub fn control(&self, args: &[&str]) -> String {
        Ran::of(self.lab(args).spawn().unwrap())
            .ok()
            .out
            .trim()
            .to_owned()
    }

    /// A program on the operator's side.
    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(self.lab(&["run"]).args(args).spawn().unwrap())
    }

    /// The same, for one that runs until its input ends, which is when `action` has.
    pub fn run_during(&self, args: &[&str], action: impl FnOnce()) -> Ran {
        let mut command = self.lab(&["run"]);
        let mut program = command.args(args).stdin(Stdio::piped()).spawn().unwrap();
        let input = program.stdin.take();
        action();
        drop(input);
        Ran::of(program)
    }

    pub fn try_on(&self, host: usize, script: &str) -> Ran {
        Ran::of(
            self.lab(&["on", &host.to_string(), "sh", "-ec", script])
                .spawn()
                .unwrap(),
        )
    }

    #[track_caller]
    pub fn on(&self, host: usize, script: &str) -> String {
        self.try_on(host, script).ok().out.trim().to_owned()
    }

    pub fn path(&self, name: &str) -> String {
        self.dir.join(name).display().to_string()
    }

    /// One request to one controller; `None` unless it succeeds.
    pub fn request(
        &self,
        host: usize,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> Option<String> {
        let url = format!("https://{}:6443{path}", address(host));
        let kind = if method == "PATCH" {
            "application/apply-patch+yaml"
        } else {
            "application/json"
        };
        let mut curl = self.lab(&[
            "run",
            "curl",
            "-fsm",
            "3",
            "--noproxy",
            "*",
            "--cacert",
            "ca.pem",
            "--cert",
            "admin.pem",
            "-X",
            method,
            &url,
        ]);
        if let Some(body) = body {
            curl.args([
                "-H",
                &format!("content-type: {kind}"),
                "-d",
                &body.to_string(),
            ]);
        }
        Some(Ran::of(curl.spawn().unwrap()))
            .filter(|ran| ran.code == 0)
            .map(|ran| ran.out)
    }
}
