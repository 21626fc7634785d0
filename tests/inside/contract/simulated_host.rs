//! The rig of the simulated host.

use std::sync::Arc;

use serde_json::Value;

use super::{OnDisk, Rig};
use crate::host::Machine;
use crate::inside::sim::Sim;

pub fn new() -> Sim {
    Sim::new(0, &["controller"])
}

impl Rig for Sim {
    fn machine(&self) -> Arc<dyn Machine> {
        Sim::machine(self, 0)
    }

    fn write(&self, path: &str, text: &str, mode: u32) {
        self.world().hosts[0].write(path, text, mode);
    }

    fn file(&self, path: &str) -> OnDisk {
        self.world().hosts[0]
            .files
            .get(path)
            .map(|file| (file.text.clone(), file.mode, file.owner.clone()))
    }

    fn pin(&self, path: &str, pinned: bool) {
        self.world().hosts[0].pinned = pinned.then(|| path.to_owned()).into_iter().collect();
    }

    fn has_hidden_files(&self) -> bool {
        !self.world().hosts[0].hidden_files().is_empty()
    }

    fn process(&self) -> Option<String> {
        self.world().hosts[0]
            .process
            .as_ref()
            .map(|process| process.id.to_string())
    }

    fn is_sleeping(&self) -> bool {
        self.world().hosts[0].runs_a_hook()
    }

    fn valid_tokens(&self) -> usize {
        self.world().tokens.len()
    }

    fn serve(&self, name: &str, text: &str) -> String {
        self.world().served.insert(name.to_owned(), text.to_owned());
        self.world().hosts[0].taken_ports = vec![8080];
        format!("http://mirror/{name}")
    }

    fn spec(&self) -> Value {
        self.spec.clone()
    }
}
