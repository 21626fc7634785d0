//! The keys that the hosts are to have in one round, and what that means for each.

use super::arguments::BUNDLES;
use super::{File, FileKind};
use crate::facts::authority::{self, CA, CaRecord, ETCD_CA, FRONT_PROXY_CA, key_of};
use crate::facts::keys::ControllerKeys;
use crate::facts::{HostFacts, InstallPaths, x509};
use crate::k0s::keyring::{self, Keyring};

/// The API server's user is in root's group.
const PRIVATE: u32 = 0o640;

/// What the controllers that start in a round get.
#[derive(Clone, Default)]
pub enum Wanted<T> {
    /// Nothing: the matter is the user's.
    #[default]
    Unmanaged,
    /// A new controller gets this, and the others keep what they have.
    ByNew(T),
    ByAll(T),
}

impl<T> Wanted<T> {
    fn on<'a>(&'a self, own: Option<&'a T>) -> Option<&'a T> {
        match self {
            Self::Unmanaged => None,
            Self::ByNew(value) => Some(own.unwrap_or(value)),
            Self::ByAll(value) => Some(value),
        }
    }
}

/// The keys of one round.
#[derive(Clone, Default)]
pub struct Keys {
    pub keyring: Wanted<Keyring>,
    pub record: Wanted<CaRecord>,
    /// The CAs that the kubelets are to trust, in PEM; absent where they keep theirs.
    pub trusted: Option<String>,
}

/// Files that the control plane reads when it starts, and that no stamp covers. They change only in a
/// transaction with a restart, so the disk tells what the process has.
#[derive(Clone, Default)]
pub struct StartFiles {
    pub put: Vec<File>,
    pub remove: Vec<String>,
    /// What changes, in words. Each takes a restart.
    pub changes: Vec<String>,
}

impl StartFiles {
    /// Has the host get a file with this text, or without one lose the file that it has.
    pub(super) fn set(
        &mut self,
        path: String,
        mode: u32,
        text: Option<&str>,
        facts: Option<&HostFacts>,
    ) {
        match text {
            Some(text) => self
                .put
                .push(File::text(FileKind::Bookkeeping, &path, mode, text)),
            None if facts.is_some_and(|facts| facts.files.contains_key(&path)) => {
                self.remove.push(path)
            }
            None => {}
        }
    }
}

/// One controller's part of [`Keys`].
pub(super) struct KeysOfController<'a> {
    facts: Option<&'a HostFacts>,
    /// Absent unless it has joined.
    own: Option<&'a ControllerKeys>,
    pub keyring: Option<&'a Keyring>,
    pub record: Option<&'a CaRecord>,
}

impl<'a> KeysOfController<'a> {
    pub fn new(keys: &'a Keys, facts: Option<&'a HostFacts>) -> Self {
        let own = facts.filter(|facts| facts.joined()).map(HostFacts::keys);
        Self {
            facts,
            own,
            keyring: keys.keyring.on(own.and_then(|own| own.keyring.as_ref())),
            record: keys.record.on(own.map(|own| &own.record)),
        }
    }

    /// The rotation for which it trusts two sets of CAs.
    pub fn trusts_both(&self) -> Option<&'a authority::CaRotation> {
        let rotation = self.record?.rotation.as_ref();
        rotation.filter(|rotation| rotation.phase.trusts_both())
    }

    fn add_keyring(&self, paths: &InstallPaths, files: &mut StartFiles) {
        let Some(wanted) = self.keyring else { return };
        let (path, text) = (keyring::path(&paths.data_dir), wanted.text());
        if self.facts.and_then(|facts| facts.text(&path)) != text.as_deref() {
            files.changes.push(wanted.describe());
        }
        files.set(path, PRIVATE, text.as_deref(), self.facts);
    }

    /// k0s's own files, for a controller that has joined and takes a step.
    fn add_live_files(
        rotation: &authority::CaRotation,
        own: &ControllerKeys,
        paths: &InstallPaths,
        files: &mut StartFiles,
    ) {
        let live = rotation.live_files();
        // Each controller has a front-proxy CA of its own, which k0s makes anew where it is missing.
        if live.get(CA).is_some_and(|ca| own.ca.as_ref() != Some(ca)) {
            let names = [FRONT_PROXY_CA, &key_of(FRONT_PROXY_CA)];
            files.remove.extend(names.map(|name| paths.pki(name)));
        }
        for (name, text) in live {
            let mode = if name.ends_with(".key") {
                PRIVATE
            } else {
                0o644
            };
            files.set(paths.pki(&name), mode, Some(&text), None);
        }
        files.changes.push(rotation.phase.describe().to_owned());
    }

    fn add_authorities(&self, paths: &InstallPaths, files: &mut StartFiles) {
        let Some(wanted) = self.record else { return };
        let text = wanted.text();
        files.set(
            paths.pki(authority::FILE),
            0o600,
            text.as_deref(),
            self.facts,
        );
        let present = self.facts.map(|facts| &facts.keys().record);
        if present.and_then(CaRecord::phase) == wanted.phase() {
            return;
        }
        for (ca, name) in BUNDLES {
            match self.trusts_both().and_then(|rotation| rotation.both(ca)) {
                Some(bundle) => files.set(paths.pki(name), 0o644, Some(&bundle), None),
                None => files.remove.push(paths.pki(name)),
            }
        }
        match (self.own, &wanted.rotation) {
            (Some(own), Some(rotation)) => Self::add_live_files(rotation, own, paths, files),
            (Some(_), None) => {}
            // A controller that joins is sent the CAs, but would keep an etcd CA of another phase.
            (None, _) => files
                .remove
                .extend([ETCD_CA, &key_of(ETCD_CA)].map(|name| paths.pki(name))),
        }
    }

    pub fn files(&self, paths: &InstallPaths) -> StartFiles {
        let mut files = StartFiles::default();
        self.add_keyring(paths, &mut files);
        self.add_authorities(paths, &mut files);
        files
    }
}

/// How a node comes to trust the CAs that it should.
#[derive(Clone, PartialEq, Eq)]
pub struct Retrust {
    /// In PEM.
    pub trusted: String,
    /// Whether it leaves a CA, which its kubelet's certificates may be from.
    pub rejoins: bool,
    /// Whether its pods lack one of the certificates. Most read them only when they start.
    pub renews_pods: bool,
}

impl Retrust {
    /// `None` if its kubelet has them, or what it has cannot be told.
    pub fn of(facts: &HostFacts, trusted: &str) -> Option<Self> {
        let present = facts.kubelet_conf()?.authority()?;
        let (has, wants) = (x509::fingerprints(&present), x509::fingerprints(trusted));
        let differs = facts.joined() && !has.is_empty() && !wants.is_empty() && has != wants;
        differs.then(|| Self {
            trusted: trusted.to_owned(),
            rejoins: !x509::public_keys(&present).is_subset(&x509::public_keys(trusted)),
            renews_pods: !wants.is_subset(&has),
        })
    }
}
