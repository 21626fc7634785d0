//! `muster reset`.

use std::collections::BTreeMap;

use super::session::{self, Target};
use super::{Error, Global};
use crate::config::select::Selector;
use crate::k0s::flags::clean_path;
use crate::observe::Survey;
use crate::phase::reset::{self, Erasure};
use crate::phase::{RunError, run_hooks, survey};
use crate::report::{self, Mode};
use crate::rollout::Fleet;
use crate::text::{count, some_of};

#[derive(clap::Args)]
pub struct Keep {
    /// Spare this path on every host, with everything beneath it; may be repeated
    #[arg(long, value_name = "PATH", value_parser = absolute)]
    pub keep: Vec<String>,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    keep: Keep,
}

fn absolute(path: &str) -> Result<String, &'static str> {
    let clean = clean_path(path);
    let is_plain = clean.len() > 1
        && clean.starts_with('/')
        && !clean.contains(char::is_control)
        && !clean.split('/').any(|step| step == "..");
    is_plain
        .then_some(clean)
        .ok_or("give an absolute path below /, without `..`")
}

fn listing(fleet: &Fleet, erasures: &[Erasure]) -> String {
    let mut groups: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    for Erasure { host, site, wipe } in erasures {
        let is_kept = |path: &&String| {
            wipe.keep
                .iter()
                .any(|kept| std::path::Path::new(path).starts_with(kept))
        };
        let mut paths: Vec<&String> = [&site.data_dir, &site.kubelet_dir]
            .into_iter()
            .filter(|path| **path != format!("{}/kubelet", site.data_dir))
            .collect();
        paths.extend(&wipe.files);
        paths.retain(|path| !is_kept(path));
        let mut lines = vec![format!(
            "  - the service {}, its pods and their logs",
            site.service
        )];
        lines.extend(paths.iter().map(|path| format!("  - {path}")));
        lines.extend(
            (!wipe.users.is_empty()).then(|| format!("  - the users {}", wipe.users.join(", "))),
        );
        lines.extend(wipe.keep.iter().map(|path| format!("  keep {path}")));
        groups
            .entry(lines.join("\n"))
            .or_default()
            .push(fleet.cluster.hosts[*host].name.as_str());
    }
    let blocks: Vec<String> = groups
        .into_iter()
        .map(|(lines, hosts)| format!("reset {}\n{lines}\n\n", some_of(hosts, 12)))
        .collect();
    format!("{}Data on mounted volumes is kept.", blocks.concat())
}

/// Surveys the hosts, lists what a reset would do and asks. `None` on a dry run.
pub async fn agree(
    fleet: &Fleet,
    target: &Target,
    keep: &[String],
    rebuild: bool,
    mode: Mode,
) -> Result<Option<Survey>, Error> {
    if !target.dry_run {
        run_hooks(fleet, "connect.after", 0..fleet.cluster.hosts.len())
            .await
            .map_err(RunError::from)?;
    }
    let survey = survey::take_all(fleet, &Selector::default()).await?;
    survey::refuse_if_locked(fleet, &survey).map_err(RunError::from)?;
    let erasures = reset::erasures(fleet, &survey, keep, rebuild)?;
    let print = if mode == Mode::Json {
        report::err
    } else {
        report::out
    };
    print(if erasures.is_empty() {
        "There is no k0s on any host.".to_owned()
    } else {
        listing(fleet, &erasures)
    });
    if target.dry_run || target.force || erasures.is_empty() {
        return Ok((!target.dry_run).then_some(survey));
    }
    let question = format!(
        "{} {}, and lose its data?",
        if rebuild { "Rebuild" } else { "Reset" },
        count(erasures.len(), "host")
    );
    match fleet
        .stop
        .abandons(async { Ok(crate::prompt::confirm(question).await) })
        .await
        .unwrap_or(Some(false))
    {
        Some(true) => Ok(Some(survey)),
        Some(false) => Err(Error::usage("not confirmed; no host was changed")),
        None => Err(Error::usage(
            "there is no terminal to ask on; --force goes ahead without asking",
        )),
    }
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    session::change(args.target.load(), Mode::Text, global, async |fleet| {
        let Some(survey) = agree(fleet, &args.target, &args.keep.keep, false, Mode::Text).await?
        else {
            return Ok(());
        };
        let erasures = reset::erasures(fleet, &survey, &args.keep.keep, false)?;
        if !erasures.is_empty() {
            survey::locked(
                fleet,
                &survey,
                session::holder(),
                reset::run(fleet, &erasures),
            )
            .await?;
            report::out(format!(
                "{} reset. Reboot them to clear network rules that pods left.",
                count(erasures.len(), "host")
            ));
        }
        Ok(())
    })
    .await
}
