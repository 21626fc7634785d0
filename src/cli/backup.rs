//! `muster backup`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use super::options::{Allow, DryRun, Fleet};
use super::session::Session;
use super::{Error, Global, archive, plan, session};
use crate::config::select::Selector;
use crate::observe::{scratch, unix_time};
use crate::plan::backup::stored;
use crate::plan::{Approval, Command, PhaseName, Request};
use crate::report::{self, OutputMode, layout};
use crate::text::{age, file_name, size};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Fleet,
    #[command(flatten)]
    dry_run: DryRun,
    /// The archive to write, or - for standard output [default: k0s_backup_<unix time>.tar.gz, and .age if encrypted]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Show the backups that the controllers keep, and take none
    #[arg(long, conflicts_with_all = ["output", "verify", "allow"])]
    list: bool,
    /// Prove that this backup restores, and take none: a local archive, one from --list, or `latest`
    #[arg(long, value_name = "ARCHIVE", conflicts_with_all = ["output", "allow"])]
    verify: Option<PathBuf>,
    #[command(flatten)]
    identity: archive::Identity,
    #[command(flatten)]
    allow: Allow,
}

fn is_standard_output(path: &Path) -> bool {
    path == Path::new("-")
}

impl Args {
    fn request(&self, path: &Path) -> Request {
        let command = Command::Backup {
            path: path.to_owned(),
        };
        Request::on_all_hosts(command).allowing(self.allow.consents())
    }

    async fn save(&self, session: &Session, path: &Path) -> Result<(), Error> {
        let (request, holder) = (self.request(path), session::holder());
        let driver = &session.driver;
        driver.run(&request, Approval::Unlimited, &holder).await?;
        if !driver.cluster.options.backup_recipients.is_empty() {
            report::err("The backup is encrypted with age, so reading it needs --identity.");
        }
        Ok(())
    }

    /// By way of a private file, so that nothing is printed of an archive that is not whole.
    async fn print(&self, session: &Session) -> Result<(), Error> {
        let path = scratch::file()?;
        // A backup overwrites nothing, so only the name is kept.
        std::fs::remove_file(&path).map_err(Error::io(path.display()))?;
        self.save(session, &path).await?;
        let copied = std::fs::File::open(&path)
            .and_then(|mut file| io::copy(&mut file, &mut io::stdout().lock()));
        copied
            .and_then(|_| io::Write::flush(&mut io::stdout()))
            .map_err(Error::io("standard output"))
    }

    async fn preview(&self, session: &Session, path: &Path) -> Result<(), Error> {
        let plan = plan::preview(session, &self.request(path)).await?.plan;
        plan::check_consents(&plan)?;
        report::print_warnings(&plan.findings);
        let phases = plan
            .phases
            .iter()
            .filter(|phase| phase.name == PhaseName::BackUp);
        for task in phases.flat_map(|phase| phase.tasks()) {
            let source = session.driver.name(task.host);
            report::out(format!(
                "A backup from {source} would be saved as {}.",
                path.display()
            ));
        }
        Ok(())
    }
}

async fn list(session: &Session) -> Result<(), Error> {
    let driver = &session.driver;
    let observed = driver.observe(&Selector::default()).await?;
    let mut unanswered = 0;
    for host in driver.cluster.controllers() {
        if let Some(cause) = observed.hosts[&host.id].cause() {
            unanswered += 1;
            report::warning(format!(
                "{}: its backups are not listed: {cause}",
                driver.name(host.id)
            ));
        }
    }
    if unanswered == driver.cluster.controllers().count() {
        return Err(Error::failed(
            "no controller answers, so the backups are not known",
        ));
    }
    let latest = stored::latest(&observed).map(|latest| (latest.host, latest.backup));
    let rows = Vec::from_iter(stored::all(&observed).into_iter().map(|stored| {
        let is_latest = latest == Some((stored.host, stored.backup));
        [
            stored.backup.name().to_owned(),
            driver.name(stored.host).to_string(),
            age(stored.age),
            size(stored.backup.size),
            if is_latest { "yes" } else { "" }.to_owned(),
        ]
    }));
    report::out(match rows.len() {
        0 if unanswered > 0 => "No controller that answers has a backup.".to_owned(),
        0 => "No controller has a backup.".to_owned(),
        _ => layout::table(["NAME", "HOST", "AGE", "SIZE", "LATEST"], &rows, None),
    });
    Ok(())
}

async fn verify(session: &Session, name: &Path, args: &Args) -> Result<(), Error> {
    let local = archive::locate(&session.driver, name, &args.identity).await?;
    let (archive, name) = (local.path.clone(), file_name(&local.path));
    let request = Request::on_all_hosts(Command::Verify { archive });
    if args.dry_run.is_on {
        let plan = plan::preview(session, &request).await?.plan;
        report::print_warnings(&plan.findings);
        for task in plan.tasks() {
            report::out(format!(
                "{name} would be tried on {}.",
                session.driver.name(task.host)
            ));
        }
    } else {
        session
            .driver
            .run(&request, Approval::Unlimited, &session::holder())
            .await?;
        report::out(format!("{name} restores."));
    }
    Ok(())
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    if args.list {
        return session::look(args.target.load()?, global, list).await;
    }
    if let Some(name) = &args.verify {
        let work = async |session: &Session| verify(session, name, &args).await;
        return session::change(args.target.load(), OutputMode::Progress, global, work).await;
    }
    let cluster = args.target.load();
    let is_encrypted = cluster
        .as_ref()
        .is_ok_and(|cluster| !cluster.options.backup_recipients.is_empty());
    let ending = if is_encrypted { ".age" } else { "" };
    let path = args
        .output
        .clone()
        .unwrap_or_else(|| format!("k0s_backup_{}.tar.gz{ending}", unix_time()).into());
    if is_standard_output(&path) && io::stdout().is_terminal() {
        return Err(Error::usage(
            "the archive holds the cluster's keys, and is not printed to a terminal",
        ));
    }
    if !is_standard_output(&path) && path.exists() {
        return Err(Error::usage(format!(
            "{} exists, and a backup overwrites nothing",
            path.display()
        )));
    }
    session::change(cluster, OutputMode::Progress, global, async |session| {
        if args.dry_run.is_on {
            args.preview(session, &path).await
        } else if is_standard_output(&path) {
            args.print(session).await
        } else {
            args.save(session, &path).await?;
            report::out(path.display());
            Ok(())
        }
    })
    .await
}
