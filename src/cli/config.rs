//! `muster config`: the configuration that a cluster with `dynamicConfig` keeps in its API.

use std::path::Path;

use serde_json::Value;

use super::fleet::controllers;
use super::global;
use super::options::{ConfigPaths, DryRun, k0sctl_switch};
use super::session::{self, Session};
use super::{Error, Global, plan};
use crate::config::{HostId, tree};
use crate::event::RunError;
use crate::facts::InstallPaths;
use crate::host::{self, Op};
use crate::plan::{Approval, Command as Change, ConfigEdit, Request, ready_controller};
use crate::{observe, prompt, report, secret};

#[derive(clap::Subcommand)]
pub enum ConfigCommand {
    /// Edit the dynamic configuration in $VISUAL or $EDITOR
    #[command(after_help = "Example:\n  EDITOR=nano muster config edit")]
    #[command(args = global::flags(), arg = k0sctl_switch("force"))]
    Edit {
        #[command(flatten)]
        target: ConfigPaths,
        #[command(flatten)]
        dry_run: DryRun,
    },
    /// Show whether k0s accepted the changes to the dynamic configuration
    #[command(after_help = "Example:\n  muster config status -o wide")]
    #[command(args = global::flags(), arg = k0sctl_switch("force"))]
    Status {
        #[command(flatten)]
        target: ConfigPaths,
        /// A format that `kubectl get` knows
        #[arg(short, long, value_name = "FORMAT")]
        output: Option<String>,
    },
}

async fn find_ready(session: &Session) -> Result<HostId, RunError> {
    let observed = session.driver.observe_one_cluster(&controllers()).await?;
    match ready_controller(&session.driver.cluster, &observed) {
        Some((host, _)) => Ok(host),
        None => Err(RunError::not_begun(
            "no controller is ready; see `muster status`",
        )),
    }
}

fn run_editor(path: &Path) -> Result<(), Error> {
    let mut chosen = ["VISUAL", "EDITOR"]
        .into_iter()
        .filter_map(|name| std::env::var(name).ok());
    let editor = chosen
        .find(|editor| !editor.is_empty())
        .unwrap_or_else(|| "vi".to_owned());
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", &format!("{editor} \"$1\""), "sh"])
        .arg(path);
    let status = prompt::above_display(|| shell.status()).map_err(Error::io("the editor"))?;
    if status.success() {
        Ok(())
    } else {
        Err(Error::failed("the editor failed; nothing was changed"))
    }
}

/// Returns what to tell the operator.
async fn store(
    session: &Session,
    dry_run: DryRun,
    current: &Value,
    path: &Path,
) -> Result<&'static str, Error> {
    let driver = &session.driver;
    let text = std::fs::read_to_string(path).map_err(Error::io(path.display()))?;
    let edited = tree::value(&text).ok_or_else(|| Error::failed("the result is not valid YAML"))?;
    let comparison = observe::config_edit(driver.api(), current, &edited).await;
    let request = Request::new(
        Change::EditConfig(ConfigEdit {
            current: current.clone(),
            edited,
            comparison,
        }),
        controllers(),
    );
    let plan = plan::preview(session, &request).await?.plan;
    if !plan.has_changes() {
        return Ok("No changes.");
    }
    report::print_warnings(&plan.findings);
    if dry_run.is_on {
        return Ok("The edit would be accepted.");
    }
    driver
        .execute(&request, plan, Approval::Unlimited, &session::holder())
        .await?;
    Ok("Stored. `muster config status` shows whether k0s accepts it.")
}

async fn edit(session: &Session, dry_run: DryRun) -> Result<(), Error> {
    find_ready(session).await?;
    let Some(mut current) = session
        .driver
        .api()
        .cluster_config()
        .await
        .map_err(RunError::not_begun)?
    else {
        return Err(Error::usage(
            "this cluster has no dynamic configuration; change `spec.k0s.config` and apply",
        ));
    };
    if let Some(metadata) = current["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    let file = tempfile::Builder::new()
        .prefix("k0s-config-")
        .suffix(".yaml")
        .tempfile();
    let file = file.map_err(Error::io("a temporary file"))?;
    std::fs::write(file.path(), tree::to_yaml(&current)).map_err(Error::io("a temporary file"))?;
    run_editor(file.path())?;
    let stored = store(session, dry_run, &current, file.path()).await;
    if stored.is_err()
        && let Ok((_, path)) = file.keep()
    {
        report::err(format!("Your edit is kept in {}", path.display()));
    }
    stored.map(report::out)
}

async fn status(session: &Session, format: Option<String>) -> Result<(), Error> {
    let controller = &session.driver.cluster[find_ready(session).await?];
    let query = "-n kube-system get event --field-selector involvedObject.name=k0s";
    let mut arguments: Vec<String> = query.split(' ').map(str::to_owned).collect();
    arguments.extend(format.map(|format| format!("--output={format}")));
    let op = Op::Kubectl {
        paths: InstallPaths::of(controller),
        arguments,
    };
    let asking = host::run_with_retries(session.driver.machine(controller.id), &op);
    let answer = session.driver.stop().unless_requested(asking).await;
    match answer.ok_or(RunError::Stopped)? {
        Ok(events) if events.is_empty() => report::out("No recent events."),
        Ok(events) => report::out(secret::scrub(&String::from_utf8_lossy(&events))),
        Err(error) => {
            return Err(RunError::not_begun(format!("{}: {error}", controller.name)).into());
        }
    }
    Ok(())
}

pub async fn run(command: ConfigCommand, global: &Global) -> Result<(), Error> {
    match command {
        ConfigCommand::Edit { target, dry_run } => {
            session::look(target.load()?, global, async |session| {
                edit(session, dry_run).await
            })
            .await
        }
        ConfigCommand::Status { target, output } => {
            session::look(target.load()?, global, async |session| {
                status(session, output).await
            })
            .await
        }
    }
}
