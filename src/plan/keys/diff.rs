//! The keys that the controllers have against those that the file and the command ask for, and
//! whether this round may take the next step.

use std::collections::BTreeMap;

use super::{KeyChange, KeyStep, authority, secrets};
use crate::config::{Host, HostId};
use crate::facts::authority::CaRotation;
use crate::facts::keys::ControllerKeys;
use crate::facts::{HostFacts, Known};
use crate::k0s::config::Database;
use crate::k0s::keyring::{self, Keyring, Provider};
use crate::k0s::{Version, encryption};
use crate::plan::membership::Unlisted;
use crate::plan::{Apply, Code, Inputs, KeyRound, Need, Replan, Rotation, Severity};
use crate::render::keys::{Keys, Retrust, Wanted};

/// What the next step of a change of keys depends on.
pub struct Situation<'a> {
    pub inputs: Inputs<'a>,
    pub request: &'a Apply,
    /// Whether the command leaves the keys as they are.
    pub is_held: bool,
    /// Whether the cluster is created or restored in this round.
    pub bootstraps: bool,
    pub versions: &'a BTreeMap<HostId, Version>,
}

/// Why the keys stay as they are in this round.
enum Obstacle {
    /// This round takes it away.
    Passing(&'static str),
    Lasting(String),
}

/// The keys of the controllers that stay.
pub fn of_controllers<'a>(inputs: Inputs<'a>) -> Vec<&'a ControllerKeys> {
    let joined = inputs.observed.joined_controllers();
    let staying = joined.filter(|(id, _)| !inputs.cluster[*id].reset);
    staying.map(|(_, facts)| facts.keys()).collect()
}

/// Whether the API servers are given an encryption configuration of the user's.
pub fn has_own_encryption(inputs: Inputs) -> bool {
    let cluster = inputs.cluster;
    cluster.controllers().any(|host| match &cluster.k0s_config {
        Some(given) if !host.uploads(host.flags.config_path()) => {
            let config = host.config_over(given);
            let is_ours = |path| {
                cluster.options.encrypt_secrets && path == keyring::path(host.flags.data_dir())
            };
            encryption::file_in(&config).is_some_and(|path| !is_ours(path))
        }
        _ => inputs
            .observed
            .facts(host.id)
            .is_some_and(|facts| facts.keys().has_own_encryption),
    })
}

impl<'a> Situation<'a> {
    fn restores(&self) -> bool {
        self.bootstraps && self.request.restore.is_some()
    }

    /// Whether the cluster is created with no data. A database on other hosts outlives a reset.
    fn starts_empty(&self) -> bool {
        let config = self.inputs.cluster.config();
        let mut controllers = self.staying_controllers();
        self.bootstraps
            && !self.restores()
            && controllers.all(|host| Database::of(config, host.role).is_some())
    }

    /// The keys that the cluster's data goes with.
    fn sources(&self) -> Vec<&'a ControllerKeys> {
        if self.restores() {
            let archive = self.inputs.observed.local.archive.iter();
            archive.map(|archive| &archive.keys).collect()
        } else if self.bootstraps && !self.starts_empty() {
            let facts = self
                .staying_controllers()
                .filter_map(|host| self.inputs.observed.facts(host.id));
            facts.map(HostFacts::keys).collect()
        } else {
            of_controllers(self.inputs)
        }
    }

    fn staying_controllers(&self) -> impl Iterator<Item = &'a Host> {
        self.inputs.cluster.controllers().filter(|host| !host.reset)
    }

    /// A controller that stays, and whose keys the run cannot read or change.
    fn absent_controller(&self) -> Option<&'a Host> {
        let inputs = self.inputs;
        self.staying_controllers()
            .find(|host| !inputs.works_on(host.id) || inputs.observed.facts(host.id).is_none())
    }

    /// The keys that change nothing on a host that has been through all that the controllers have.
    fn held(&self, sources: &[&ControllerKeys]) -> Keys {
        let keyrings = Vec::from_iter(sources.iter().filter_map(|own| own.keyring.as_ref()));
        let is_unknown = |host: &Host| self.inputs.observed.facts(host.id).is_none();
        let trusted = match authority::under_way(sources) {
            // One that does not answer may be a phase behind.
            Some(_) if self.staying_controllers().any(is_unknown) => None,
            Some(rotation) => authority::trusted(rotation, authority::reached(sources, rotation)),
            None => sources.first().and_then(|own| own.ca.clone()),
        };
        Keys {
            keyring: if has_own_encryption(self.inputs) {
                Wanted::Unmanaged
            } else {
                Wanted::ByNew(secrets::merged(&keyrings))
            },
            record: Wanted::ByNew(authority::merged(sources)),
            trusted,
        }
    }

    /// The newest key of `present`, or the next where there is none or it is to be replaced.
    fn key(&self, present: &Keyring) -> Result<Provider, Need> {
        let is_replaced = self.request.rotation == Some(Rotation::SecretsKey)
            && present.keys().count() == 1
            && !self.inputs.done.has(Replan::KeysChanged);
        match (present.keys().max(), &self.inputs.observed.local.new_secret) {
            (Some(newest), _) if !is_replaced => Ok(newest.clone()),
            (_, Some(secret)) => Ok(present.next_key(secret.clone())),
            (_, None) => Err(Need::NewSecret),
        }
    }

    /// A new cluster has no Secret yet, so it starts with its key alone: the one that a rebuild or an
    /// interrupted run has left, or else a new one.
    fn first_keyring(&self) -> Result<Keyring, Need> {
        let hosts = self.inputs.observed.reached();
        let left = Vec::from_iter(hosts.filter_map(|(_, facts)| facts.keys().keyring.as_ref()));
        Ok(Keyring::only(self.key(&secrets::merged(&left))?))
    }

    fn of_secrets(&self, sources: &[&ControllerKeys], held: &Keys) -> Result<Vec<KeyStep>, Need> {
        let keyrings = Vec::from_iter(sources.iter().filter_map(|own| own.keyring.as_ref()));
        let (Wanted::ByNew(present), [_, ..]) = (&held.keyring, &keyrings[..]) else {
            return Ok(Vec::new());
        };
        let goal = if self.inputs.options().encrypt_secrets {
            self.key(present)?
        } else {
            Provider::PlainText
        };
        Ok(secrets::steps(&keyrings, &goal, held))
    }

    /// The rotation that is under way, or else the one that this run begins.
    fn rotation(&self, sources: &[&'a ControllerKeys]) -> Result<Option<&'a CaRotation>, Need> {
        let observed = self.inputs.observed;
        let under_way = authority::under_way(sources);
        if under_way.is_some() || self.inputs.done.has(Replan::KeysChanged) {
            return Ok(under_way);
        }
        let mut controllers = observed.joined_controllers();
        match (
            &observed.local.new_cas,
            controllers.find(|(id, _)| !self.inputs.cluster[*id].reset),
        ) {
            (Known::Is(new), _) => Ok(Some(new)),
            (asked, Some((id, facts))) if !asked.was_asked() => {
                let keeps_keys = self.request.rotation == Some(Rotation::CaDates);
                let request = authority::request(id, facts, keeps_keys);
                Err(Need::NewCas(Box::new(request)))
            }
            _ => Ok(None),
        }
    }

    fn has_lagging_node(&self, trusted: &str) -> bool {
        self.inputs.observed.reached().any(|(id, facts)| {
            let host = &self.inputs.cluster[id];
            let is_in_run = host.role.runs_pods() && self.inputs.works_on(id) && !host.reset;
            is_in_run && Retrust::of(facts, trusted).is_some()
        })
    }

    fn of_cas(&self, sources: &[&'a ControllerKeys], held: &Keys) -> Result<Vec<KeyStep>, Need> {
        let Some(rotation) = self.rotation(sources)? else {
            return Ok(Vec::new());
        };
        let lags = held
            .trusted
            .as_ref()
            .is_some_and(|trusted| self.has_lagging_node(trusted));
        let mut steps = authority::steps(sources, rotation, lags, held);
        if self.request.rotation == Some(Rotation::Cas { pauses: true }) {
            steps.retain(|step| step.round < KeyRound::SignWithNewCas);
        }
        Ok(steps)
    }

    /// What the round that is planned now has to do first.
    fn work_that_precedes(&self) -> Option<&'static str> {
        let (cluster, observed) = (self.inputs.cluster, self.inputs.observed);
        let mut controllers = observed.joined_controllers();
        controllers.find_map(|(id, facts)| {
            let version = self.versions.get(&id);
            if cluster[id].reset {
                Some("a controller has yet to be removed")
            } else if version.is_some() && facts.version().as_ref() != version {
                Some("a controller has yet to be upgraded")
            } else {
                None
            }
        })
    }

    fn obstacle(&self, next: KeyRound) -> Option<Obstacle> {
        let (done, has_api) = (
            self.inputs.done,
            self.inputs.observed.control_plane.has_ready_api(),
        );
        if let Some(host) = self.absent_controller() {
            return Some(Obstacle::Lasting(format!(
                "the run does not work on {}",
                host.name
            )));
        }
        if let Some(member) = Unlisted::find(self.inputs).members.first() {
            let why = format!("the file does not list the controller {}", member.name);
            return Some(Obstacle::Lasting(why));
        }
        if done.has_been_through(next) {
            return Some(Obstacle::Lasting(
                "a host has been left out of the last round".to_owned(),
            ));
        }
        // Expired CAs keep the API down until they are extended.
        let first = if !has_api && next != KeyRound::ExtendCas {
            "the API does not answer"
        } else {
            self.work_that_precedes()?
        };
        Some(if done.has(Replan::ControllersSettled) {
            Obstacle::Lasting(first.to_owned())
        } else {
            Obstacle::Passing(first)
        })
    }

    /// Takes the first of `steps` in this round, unless something is in its way.
    fn schedule(&self, mut steps: Vec<KeyStep>, change: &mut KeyChange) {
        let Some(next) = steps.first() else { return };
        let is_rotation = self.request.rotation.is_some();
        match self.obstacle(next.round) {
            None => {
                let KeyStep { round, keys } = steps.remove(0);
                (change.now, change.keys, change.later) = (Some(round), keys, steps);
            }
            Some(Obstacle::Passing(_)) if !is_rotation => change.later = steps,
            Some(Obstacle::Passing(why)) => {
                let finding = Code::CannotRotate.about_cluster(why);
                change
                    .findings
                    .add(finding.with_fix("Run `muster apply` first"));
            }
            Some(Obstacle::Lasting(why)) => {
                let finding = Code::KeysUnchanged
                    .about_cluster(format!("the keys stay as they are, since {why}"));
                change
                    .findings
                    .add(match (is_rotation, self.inputs.is_narrowed()) {
                        (true, _) => finding
                            .with_severity(Severity::Refused)
                            .with_fix(Code::CannotRotate.fix()),
                        (false, true) => finding.into_warning(),
                        (false, false) => finding,
                    });
            }
        }
    }

    fn decide(&self, change: &mut KeyChange) -> Result<(), Need> {
        let sources = self.sources();
        change.keys = self.held(&sources);
        let steps = match self.request.rotation {
            _ if self.starts_empty() => {
                if let (Wanted::ByNew(keyring), true) = (
                    &mut change.keys.keyring,
                    self.inputs.options().encrypt_secrets,
                ) {
                    *keyring = self.first_keyring()?;
                }
                Vec::new()
            }
            _ if self.is_held => Vec::new(),
            Some(Rotation::Cas { .. } | Rotation::CaDates) => {
                self.of_cas(&sources, &change.keys)?
            }
            Some(Rotation::SecretsKey) | None => self.of_secrets(&sources, &change.keys)?,
        };
        self.schedule(steps, change);
        Ok(())
    }

    pub fn change(&self) -> KeyChange {
        let mut change = KeyChange::default();
        let lacking = self.decide(&mut change).err();
        change.needs.extend(lacking);
        change
    }
}
