//! What a host's files and process say of its k0s. It is parsed once, as planning asks for it often.

use std::collections::BTreeMap;

use serde_json::Value;

use super::InstallPaths;
use super::keys::{self, ControllerKeys};
use crate::config::tree;
use crate::k0s::{self, Flags, Version};
use crate::k8s::kubeconfig::Kubeconfig;
use crate::systemd::{self, Unit};

/// The k0s that runs on a host, or else the one that would.
#[derive(Clone, Default)]
pub struct Installation {
    pub argv: Option<Vec<String>>,
    pub flags: Option<Flags>,
    /// Its k0s.yaml, if that is there and is YAML.
    pub written_config: Option<Value>,
    /// That k0s.yaml with its keys in k0s's letter case.
    pub config: Option<Value>,
    pub kubelet_conf: Option<Kubeconfig>,
    pub keys: ControllerKeys,
}

impl Installation {
    /// `running` is the process's command line, and `texts` are the host's files.
    pub fn parse(
        paths: &InstallPaths,
        texts: &BTreeMap<String, String>,
        running: Option<&Vec<String>>,
        version: Option<&Version>,
    ) -> Self {
        let unit = texts.get(&systemd::unit_path(paths.service));
        let argv = running.cloned().or_else(|| Unit::parse(unit?).argv);
        let arguments = argv.as_ref().and_then(|argv| argv.get(1..));
        let written_config = texts.get(&paths.config).and_then(|text| tree::value(text));
        let kubelet_conf = texts.get(&paths.kubelet_conf());
        let config = written_config.as_ref().map(k0s::schema::normalised);
        let in_pki = |name: &&str| Some(((*name).to_owned(), texts.get(&paths.pki(name))?.clone()));
        let pki = keys::FILES.iter().filter_map(in_pki).collect();
        Self {
            keys: ControllerKeys::parse(&pki, config.as_ref().unwrap_or_default()),
            flags: arguments.map(|arguments| Flags::from_argv(arguments, version)),
            argv,
            config,
            written_config,
            kubelet_conf: kubelet_conf.map(|text| Kubeconfig::parse(text)),
        }
    }
}
