//! `muster config`: the configuration that a cluster with `dynamicConfig` keeps in its API.

use std::io::Write;

use serde_json::Value;

use super::session::{self, Target};
use super::{Error, Global};
use crate::config::select::Selector;
use crate::config::tree;
use crate::host::Op;
use crate::observe::CLUSTER_CONFIG;
use crate::phase::{RunError, backup, survey};
use crate::report;
use crate::rollout::{Failure, Fault, Fleet, Left};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Edit the dynamic configuration in $VISUAL or $EDITOR
    #[command(after_help = "Example:\n  EDITOR=nano muster config edit")]
    Edit {
        #[command(flatten)]
        target: Target,
    },
    /// Show how k0s took the changes to it
    #[command(after_help = "Example:\n  muster config status -o wide")]
    Status {
        #[command(flatten)]
        target: Target,
        /// A format that `kubectl get` knows
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<String>,
    },
}

fn failed<E: Into<Fault>>(step: &'static str) -> impl FnOnce(E) -> Error {
    move |fault| RunError::from(Failure::new(None, step, fault, Left::Unchanged)).into()
}

async fn edit(fleet: &Fleet, dry_run: bool) -> Result<(), Error> {
    let current = fleet
        .api
        .get::<Value>(CLUSTER_CONFIG)
        .await
        .map_err(failed("reading the configuration"))?;
    let mut current = current.ok_or_else(|| {
        Error::usage(
            "this cluster has no dynamic configuration; change `spec.k0s.config` and apply",
        )
    })?;
    current["metadata"]
        .as_object_mut()
        .map(|metadata| metadata.remove("managedFields"));
    let mut file = tempfile::Builder::new()
        .prefix("k0s-config-")
        .suffix(".yaml")
        .tempfile()
        .map_err(Error::io("a temporary file"))?;
    file.write_all(tree::to_yaml(&current).as_bytes())
        .map_err(Error::io("a temporary file"))?;

    let editor = ["VISUAL", "EDITOR"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|editor| !editor.is_empty()));
    let command = format!("{} \"$1\"", editor.as_deref().unwrap_or("vi"));
    let run_editor = || {
        std::process::Command::new("sh")
            .args(["-c", &command, "sh"])
            .arg(file.path())
            .status()
    };
    if !crate::prompt::above_display(run_editor)
        .map_err(Error::io("the editor"))?
        .success()
    {
        return Err(Error::usage("the editor failed; nothing was changed"));
    }
    let store = async {
        let text =
            std::fs::read_to_string(file.path()).map_err(Error::io(file.path().display()))?;
        let edited =
            tree::value(&text).ok_or_else(|| Error::usage("the result is not valid YAML"))?;
        if edited == current {
            return Ok("No changes.");
        }
        // The resourceVersion in it makes this fail if someone else has edited meanwhile.
        let path = format!(
            "{CLUSTER_CONFIG}?fieldValidation=Strict{}",
            if dry_run { "&dryRun=All" } else { "" }
        );
        fleet
            .api
            .call::<Value>("PUT", &path, Some(("application/json", &edited)))
            .await
            .map_err(failed("storing the configuration"))?;
        Ok(if dry_run {
            "The edit would be accepted."
        } else {
            "Stored. `muster config status` shows how k0s takes it."
        })
    };
    let stored = store.await.map(report::out);
    if let Some((_, path)) = stored.is_err().then(|| file.keep().ok()).flatten() {
        report::err(format!("Your edit is kept in {}", path.display()));
    }
    stored
}

pub async fn run(command: Command, global: &Global) -> Result<(), Error> {
    let (Command::Edit { target } | Command::Status { target, .. }) = &command;
    session::look(target.load()?, global, async |fleet| {
        let survey = survey::take(fleet, &Selector::new(&["controller".to_owned()])).await?;
        let host = backup::source(fleet, &survey)?;
        let Command::Status { output, .. } = &command else {
            return edit(fleet, target.dry_run).await;
        };
        let mut arguments = [
            "-n",
            "kube-system",
            "get",
            "event",
            "--field-selector",
            "involvedObject.name=k0s",
        ]
        .map(str::to_owned)
        .to_vec();
        arguments.extend(output.iter().map(|format| format!("--output={format}")));
        let events = fleet
            .run(
                host,
                Op::Kubectl {
                    site: crate::observe::site(&fleet.cluster.hosts[host]),
                    arguments,
                },
            )
            .await
            .map_err(failed("reading events"))?;
        report::out(if events.is_empty() {
            "No recent events.".to_owned()
        } else {
            crate::secret::scrub(&String::from_utf8_lossy(&events))
        });
        Ok(())
    })
    .await
}
