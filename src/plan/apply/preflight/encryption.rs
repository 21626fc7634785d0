//! Whether every API server can read what any of them writes, all through a rollout and after a rollback.

use crate::config::{HostId, tree};
use crate::facts::{HostFacts, Known, Observed};
use crate::k0s::config as k0s_config;
use crate::k0s::encryption::{Encryption, PATH};
use crate::plan::apply::{Draft, HostDraft, Target};
use crate::plan::{Code, Findings, Need};
use crate::render::Source;

/// Reads the files in question, and asks for those that have not been read.
struct Reader<'a> {
    observed: &'a Observed,
    needs: Vec<Need>,
}

fn parse(text: &str) -> Option<Encryption> {
    Some(Encryption::of(&tree::value(text)?))
}

fn path_in_use(facts: &HostFacts) -> Option<String> {
    k0s_config::text(&facts.k0s_config()?, PATH).map(str::to_owned)
}

fn desired_path(target: &Target) -> Option<String> {
    match &target.desired.k0s_yaml {
        Some(k0s_yaml) => k0s_config::text(&k0s_yaml.value, PATH).map(str::to_owned),
        None => path_in_use(target.facts),
    }
}

fn is_edited(target: &Target) -> bool {
    let path = desired_path(target);
    path != path_in_use(target.facts)
        || path.is_some_and(|path| target.files.new_file(&path).is_some())
}

impl Reader<'_> {
    fn on_host(&mut self, host: HostId, path: Option<String>) -> Option<Encryption> {
        let Some(path) = path else {
            return Some(Encryption::default());
        };
        match self.observed.host_texts.get(&(host, path.clone())) {
            Some(Known::Is(text)) => parse(text),
            Some(Known::Absent | Known::Unknown(_)) => None,
            None => {
                self.needs.push(Need::HostText(host, path));
                None
            }
        }
    }

    fn desired(&mut self, host: HostId, target: &Target) -> Option<Encryption> {
        let path = desired_path(target);
        let file = path.as_ref().and_then(|path| target.files.new_file(path));
        match file.map(|file| &file.source) {
            None => self.on_host(host, path),
            Some(Source::Text(text)) => parse(text),
            Some(Source::Local { path, .. }) => {
                let text = self.observed.local.texts.get(path);
                if text.is_none() {
                    self.needs.push(Need::LocalText(path.clone()));
                }
                parse(text?)
            }
            Some(Source::Url { .. }) => None,
        }
    }
}

/// `running` has the settings of each controller that runs or may, and `None` where they are unknown.
fn compare(
    draft: &HostDraft,
    new: &Encryption,
    running: &[Option<Encryption>],
    findings: &mut Findings,
) {
    let known = || running.iter().flatten();
    for old in known() {
        for resource in old.resources_with(new) {
            let (before, after) = (old.keys(resource), new.keys(resource));
            // With a key that one controller writes already, the others can only gain.
            let is_in_use = known().any(|other| other.keys(resource)[0] == after[0]);
            let is_read = before.contains(&after[0]) && running.iter().all(Option::is_some);
            let lost = before.iter().find(|key| !after.contains(key));
            let (code, problem) = match lost {
                _ if !is_in_use && !is_read => (
                    Code::EncryptionKeyUnread,
                    format!(
                        "it would write {resource} with {}, which not every controller is known to read",
                        after[0].name
                    ),
                ),
                Some(key) if *key == before[0] && !is_in_use => (
                    Code::EncryptionKeyUnread,
                    format!(
                        "it could not read the {resource} that are written with {}",
                        key.name
                    ),
                ),
                Some(key) => (
                    Code::DropEncryptionKey,
                    format!(
                        "it could no longer read the {resource} that were written with {}",
                        key.name
                    ),
                ),
                None => continue,
            };
            findings.add(code.about(draft.host, problem));
        }
    }
}

pub(super) fn check(draft: &Draft, findings: &mut Findings) -> Vec<Need> {
    let observed = draft.inputs.observed;
    let mut controllers = Vec::from_iter(
        draft
            .hosts
            .iter()
            .filter(|one| one.host.role.is_controller()),
    );
    controllers.retain(|one| observed.facts(one.host.id).is_some() || !one.host.reset);
    let targets = controllers
        .iter()
        .filter_map(|one| Some((*one, one.target.as_ref()?)));
    let edited = Vec::from_iter(
        targets.filter(|(one, target)| one.plan.action.starts_k0s() && is_edited(target)),
    );
    if edited.is_empty() || draft.bootstrap.is_some() {
        return Vec::new();
    }
    let mut reader = Reader {
        observed,
        needs: Vec::new(),
    };
    let mut running = Vec::new();
    for one in &controllers {
        match observed.facts(one.host.id) {
            Some(facts) if facts.joined() => {
                let settings = reader.on_host(one.host.id, path_in_use(facts));
                // An API server whose file is broken does not run.
                if settings.is_some() || !one.plan.down {
                    running.push(settings);
                }
            }
            Some(_) => {}
            None => running.push(None),
        }
    }
    let desired = Vec::from_iter(
        edited
            .iter()
            .map(|(one, target)| (one, reader.desired(one.host.id, target))),
    );
    if !reader.needs.is_empty() {
        return reader.needs;
    }
    for (one, new) in desired {
        match new {
            Some(new) if running.iter().any(Option::is_some) => {
                compare(one, &new, &running, findings)
            }
            _ if running.is_empty() => {}
            _ => {
                let problem = "its encryption settings cannot be read, so it is not known whether a key is lost";
                let fix = "Give that file under `files`, with `data` or a local `src`";
                findings.add(
                    Code::DropEncryptionKey
                        .about(one.host, problem)
                        .with_fix(fix),
                );
            }
        }
    }
    Vec::new()
}
