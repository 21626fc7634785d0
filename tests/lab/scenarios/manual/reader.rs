//! Follows a page of the manual as its reader would: each `sh` block as written, in one terminal.
//!
//! Blocks in any other language, such as `console` for sample output, are not run. Commands run in
//! the lab's directory, beside its `k0sctl.yaml` and `kubeconfig`, and have no input.

use std::fs;
use std::os::unix::fs::symlink;

use crate::harness::{Lab, muster_path};
use crate::release_page::architecture;

/// Everything that is rewritten in a block: what the manual says, and what the lab has instead.
const TRANSLATIONS: [(&str, &str); 3] = [
    // The manual's hosts are 10.0.0.11 upwards.
    ("10.0.0.", "10.77.0."),
    // The lab has no registry, and one image.
    ("--image=nginx:1.29", "--image=lab.invalid/idle:1"),
    // Its hosts have this machine's architecture.
    ("amd64", architecture()),
];

/// The file that carries exported variables from one block to the next.
const EXPORTS: &str = "exports";

struct Block {
    line: usize,
    /// The headings that it stands under, the outermost first.
    headings: Vec<String>,
    script: String,
}

pub struct Reader<'a> {
    lab: &'a Lab,
    page: String,
    /// The blocks that have not run yet, in the page's order.
    unread: Vec<Block>,
}

impl<'a> Reader<'a> {
    /// Opens a page, such as `docs/tutorial.md`, in a new terminal.
    pub fn open(lab: &'a Lab, page: &str) -> Self {
        let text = fs::read_to_string(format!("{}/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        furnish(lab);
        Self {
            lab,
            page: page.to_owned(),
            unread: blocks(&text),
        }
    }

    /// Sets a variable that the page takes for granted, such as a CI system's secret.
    pub fn export(&self, name: &str, value: &str) {
        let path = self.lab.path(EXPORTS);
        let earlier = fs::read_to_string(&path).unwrap();
        let value = shlex::try_quote(value).unwrap();
        fs::write(path, format!("{earlier}export {name}={value}\n")).unwrap();
    }

    /// Runs the blocks under a heading, its subsections included, and returns what they printed.
    #[track_caller]
    pub fn section(&mut self, heading: &str) -> String {
        let first = self.first_under(heading);
        let count = self.unread[first..]
            .iter()
            .take_while(|block| block.is_under(heading))
            .count();
        self.run(first..first + count)
    }

    /// Runs the blocks that come before a heading and have not run yet.
    #[track_caller]
    pub fn until(&mut self, heading: &str) -> String {
        self.run(0..self.first_under(heading))
    }

    /// Runs every block that has not run yet.
    #[track_caller]
    pub fn finish(mut self) -> String {
        self.run(0..self.unread.len())
    }

    #[track_caller]
    fn first_under(&self, heading: &str) -> usize {
        let Some(index) = self.unread.iter().position(|block| block.is_under(heading)) else {
            panic!("{} has no commands left under `{heading}`", self.page);
        };
        index
    }

    /// Returns both standard output and standard error, as a terminal would show them.
    #[track_caller]
    fn run(&mut self, range: std::ops::Range<usize>) -> String {
        let exports = self.lab.path(EXPORTS);
        let mut printed = String::new();
        for block in self.unread.drain(range) {
            let commands = translate(&block.script);
            let script = format!("exec 2>&1; . {exports}\n{commands}export -p >{exports}");
            let ran = self.lab.run(&["bash", "-euo", "pipefail", "-c", &script]);
            let transcript = format!("{}:{}\n{commands}---\n{}", self.page, block.line, ran.out);
            assert!(
                ran.code == 0,
                "exit status {} from {transcript}{}",
                ran.code,
                ran.err
            );
            // This is where the pages' sample output comes from.
            if std::env::var_os("TRANSCRIPT").is_some() {
                eprintln!("{transcript}");
            }
            printed += &ran.out;
        }
        printed
    }
}

impl Block {
    fn is_under(&self, heading: &str) -> bool {
        self.headings.iter().any(|one| one == heading)
    }
}

/// When dropped, ends the ssh-agent that the last page started.
pub struct AgentGuard<'a>(pub &'a Lab);

impl Drop for AgentGuard<'_> {
    fn drop(&mut self) {
        let script = format!("unset SSH_AGENT_PID; . ./{EXPORTS}; ssh-agent -k");
        self.0.run(&["bash", "-c", &script]);
    }
}

/// Gives the lab what the reader's machine has: muster on `PATH`, a default SSH key, a kubeconfig,
/// and trust in the release page, if the lab serves a copy of it.
fn furnish(lab: &Lab) {
    let bin = lab.path("bin");
    if fs::create_dir(&bin).is_ok() {
        let muster = fs::canonicalize(muster_path()).unwrap();
        symlink(muster, lab.path("bin/muster")).unwrap();
        fs::copy(lab.path("key"), lab.path("home/.ssh/id_ed25519")).unwrap();
    }
    let kubeconfig = lab.path("kubeconfig");
    let mut exports =
        format!("export PATH={bin}:$PATH KUBECONFIG={kubeconfig} NO_PROXY='*' no_proxy='*'\n");
    if lab.dir.join("page-ca.pem").exists() {
        exports += &format!("export SSL_CERT_FILE={}\n", lab.path("page-ca.pem"));
    }
    fs::write(lab.path(EXPORTS), exports).unwrap();
}

fn translate(script: &str) -> String {
    let mut script = script.to_owned();
    for (manual, lab) in TRANSLATIONS {
        script = script.replace(manual, lab);
    }
    script
}

/// A page's `sh` blocks. One may be indented, as in a list.
fn blocks(page: &str) -> Vec<Block> {
    let mut blocks = Vec::new();
    let mut headings: Vec<String> = Vec::new();
    let mut lines = page.lines().zip(1..);
    while let Some((text, line)) = lines.next() {
        if let Some((indent, language)) = text.split_once("```") {
            let script: String = lines
                .by_ref()
                .map(|(text, _)| text.strip_prefix(indent).unwrap_or(text))
                .take_while(|text| *text != "```")
                .flat_map(|text| [text, "\n"])
                .collect();
            if language == "sh" {
                blocks.push(Block {
                    line,
                    headings: headings.clone(),
                    script,
                });
            }
        } else if text.starts_with('#') {
            let title = text.trim_start_matches('#');
            let depth = text.len() - title.len();
            headings.resize(depth - 1, String::new());
            headings.push(title.trim().to_owned());
        }
    }
    blocks
}
