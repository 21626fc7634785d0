//! What goes into the stamp of a host that is being rendered.

use std::collections::BTreeMap;

use super::stamp::{
    ADDRESS, CONFIG, EXTERNAL, FILES, NONE, PROFILE, SETTINGS, Stamp, file_input, hash,
};
use super::worker_profiles::Served;
use super::{ClusterInputs, Desired, FileKind, HostInputs};
use crate::k0s::config as k0s_config;

/// The stamp is one variable, of which the kernel takes 128 KiB, and a file's hash takes 28 bytes.
const MOST_FILES: usize = 1000;

/// The hashes of what a host's worker takes from the controllers' k0s.yaml.
fn worker_hashes(desired: &Desired, shared: &ClusterInputs) -> BTreeMap<&'static str, String> {
    let config = shared.cluster.config();
    let served = Served::by(config, &desired.flags, shared.dynamic_config);
    let mut hashes = BTreeMap::from_iter(served.values.map(|hash| (PROFILE, hash)));
    if shared.profiles.assumed.is_some() && shared.cluster.k0s_config.is_some() {
        hashes.insert(SETTINGS, served.settings);
    }
    if desired.starts_early {
        hashes.insert(SETTINGS, NONE.to_owned());
    }
    if !desired.role.is_controller() {
        let external = k0s_config::external_url(config);
        hashes.insert(EXTERNAL, external.map_or(NONE.to_owned(), hash));
    }
    hashes
}

/// The hash of each input that cannot be read back from a process.
fn hashes(
    desired: &Desired,
    shared: &ClusterInputs,
    inputs: &HostInputs,
) -> BTreeMap<String, String> {
    let host = inputs.host;
    let uploads = desired
        .files
        .iter()
        .filter(|file| file.kind == FileKind::Upload);
    let mut hashes: BTreeMap<String, String> = uploads
        .map(|file| (file_input(&file.path), file.hash()))
        .collect();
    if hashes.len() > MOST_FILES {
        hashes = [(FILES.to_owned(), hash(&hashes))].into();
    }
    if let Some(k0s_yaml) = &desired.k0s_yaml {
        hashes.insert(CONFIG.to_owned(), hash(&k0s_yaml.meaning));
        // k0s puts the host's own addresses in the certificate by itself.
        let is_local = inputs
            .facts
            .is_none_or(|facts| facts.has_address(host.address()))
            || host.address() == "127.0.0.1";
        hashes.insert(
            ADDRESS.to_owned(),
            if is_local {
                NONE.to_owned()
            } else {
                hash(host.address())
            },
        );
    }
    if host.role.runs_pods() {
        let mut of_worker = worker_hashes(desired, shared);
        // Where the file gives no settings the controllers keep theirs, and the worker what it has.
        if shared.cluster.k0s_config.is_none()
            && let Some(running) = inputs.facts.and_then(Stamp::running)
        {
            for input in [PROFILE, SETTINGS, EXTERNAL] {
                of_worker.extend(running.input(input).map(|hash| (input, hash.to_owned())));
            }
        }
        hashes.extend(
            of_worker
                .into_iter()
                .map(|(input, hash)| (input.to_owned(), hash)),
        );
    }
    hashes
}

pub(super) fn stamp(desired: &Desired, shared: &ClusterInputs, inputs: &HostInputs) -> Stamp {
    let hashes = hashes(desired, shared, inputs);
    let flags = Vec::from_iter(desired.flags.meaning(desired.version.as_ref()));
    let binary = desired
        .files
        .iter()
        .find(|file| file.kind == FileKind::Binary);
    let binary = binary.and_then(|file| file.digest.as_ref());
    Stamp {
        whole: hash((
            &hashes,
            flags,
            &desired.environment,
            &desired.version,
            binary,
        )),
        inputs: hashes,
        variables: desired.environment.keys().cloned().collect(),
    }
}
