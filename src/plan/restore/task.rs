//! The steps that start a controller from a backup.

use std::path::Path;

use serde_json::{Value, json};

use crate::config::tree;
use crate::facts::{Observed, STATE_DIR};
use crate::k0s::config::{self as k0s_config, DATA_SOURCE, PEER_ADDRESS, Storage};
use crate::plan::diff::Target;
use crate::plan::policy::restored_member;
use crate::plan::{Adaptation, HealthCheck, Milestone, Restoration, Step};

/// The k0s.yaml that k0s restores by. The archive's has the old etcd peer address, and does not say
/// that a `single` host runs kine.
fn config_for_restore(own: &Value, target: &Target, is_sqlite: bool) -> String {
    let mut config = json!({"apiVersion": own["apiVersion"], "kind": own["kind"], "spec": {}});
    k0s_config::merge(
        &mut config["spec"],
        &json!({"storage": own["spec"]["storage"]}),
    );
    if is_sqlite {
        k0s_config::set(&mut config, "/spec/storage/type", "kine".into());
        let source = format!("sqlite://{STATE_DIR}/scratch/data/db/state.db");
        k0s_config::set(&mut config, DATA_SOURCE, source.into());
    } else if Storage::of(own, target.desired.role) == Storage::Etcd {
        let address = restored_member::placeholder(target.facts.now);
        k0s_config::set(&mut config, PEER_ADDRESS, address.to_string().into());
    }
    tree::to_yaml(&config)
}

/// The image bundles, and the config's own files, of which the archive may have older copies.
fn left_out(target: &Target) -> Vec<String> {
    let data_dir = format!("{}/", target.desired.paths.data_dir);
    let own = target.desired.files.iter();
    let names = own.filter_map(|file| file.path.strip_prefix(&data_dir));
    names.chain(["images"]).map(str::to_owned).collect()
}

/// Where the user uploads k0s.yaml, the archive's stands for it.
pub fn restore_and_start(
    observed: &Observed,
    target: &Target,
    archive: &Path,
    health: &HealthCheck,
) -> Vec<Step> {
    let (desired, backup) = (&target.desired, observed.local.archive.as_ref());
    let config = desired.config().or_else(|| backup?.config.as_ref());
    let database = k0s_config::sqlite_file(
        config.unwrap_or_default(),
        desired.role,
        &desired.paths.data_dir,
    );
    let revision = backup.and_then(|backup| backup.revision);
    let changes = Adaptation {
        config: config.map(|config| config_for_restore(config, target, database.is_some())),
        left_out: left_out(target),
        revision: revision.map(|own| restored_member::raised_revision(own, target.facts.now)),
    };
    let mut steps = vec![
        Step::Restore(Box::new(Restoration {
            paths: desired.paths.clone(),
            archive: archive.to_owned(),
            id: backup.map(|backup| backup.id.clone()).unwrap_or_default(),
            changes,
            database,
        })),
        Step::Restart(desired.paths.clone()),
    ];
    if Storage::of(config.unwrap_or_default(), desired.role) == Storage::Etcd {
        steps.push(Step::ClaimMember(health.up_to(Milestone::Voting)));
    }
    steps
}
