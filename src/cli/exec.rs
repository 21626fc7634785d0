//! `muster exec`: one shell command on many hosts at once.

use futures::{StreamExt, stream};

use super::options::{DryRun, Fleet, Hosts, TextOrJson};
use super::{Error, Global, fleet, session};
use crate::config::Usage;
use crate::config::{Host, HostId};
use crate::event::RunError;
use crate::exec::Driver;
use crate::facts::Execution;
use crate::facts::Measured;
use crate::history::{HostGroup, Named, Record};
use crate::host::{HostError, Machine, Op, answer};
use crate::report;
use crate::report::execution::{self, Answer, NoResult};
use crate::text::some_of;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Fleet,
    #[command(flatten)]
    dry_run: DryRun,
    #[command(flatten)]
    hosts: Hosts,
    /// The result's format
    #[arg(short, long, value_enum, default_value_t)]
    output: TextOrJson,
    /// One word is a script for sh; several are a program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

fn script(words: &[String]) -> Result<String, Error> {
    match words {
        [script] if script.trim().is_empty() => Err(Error::usage("the command is empty")),
        [script] => Ok(script.clone()),
        _ => shlex::try_join(words.iter().map(String::as_str))
            .map_err(|error| Error::usage(error.to_string())),
    }
}

/// Ends the command on the host. Returns `why`, and with it whether that failed.
async fn give_up(machine: &dyn Machine, why: impl std::fmt::Display) -> String {
    match machine.cancel().await {
        Ok(()) => why.to_string(),
        Err(error) => format!("{why}, and the command may still be running: {error}"),
    }
}

async fn execute(driver: &Driver, host: &Host, command: &str) -> Result<Execution, NoResult> {
    if driver.stop().is_requested() {
        return Err(NoResult::NotBegun);
    }
    let machine = driver.machine(host.id);
    let op = Op::Exec {
        command: command.to_owned(),
        environment: host.environment.clone(),
    };
    match driver.stop().unless_requested(machine.run(&op)).await {
        Some(Ok(output)) => answer::execution(&output)
            .ok_or_else(|| NoResult::Failed(HostError::CutShort.to_string())),
        Some(Err(error @ HostError::TimedOut { .. })) => {
            Err(NoResult::Failed(give_up(machine, error).await))
        }
        Some(Err(error)) => Err(NoResult::Failed(error.to_string())),
        None => Err(NoResult::Stopped(give_up(machine, RunError::Stopped).await)),
    }
}

async fn ask(driver: &Driver, host: &Host, command: &str) -> (HostId, Answer) {
    let result = execute(driver, host, command).await;
    let name = match &result {
        Ok(ran) => fleet::name(host, &ran.hostname),
        Err(_) => driver.name(host.id),
    };
    let answer = Answer { host: name, result };
    driver.record(Record::Host {
        name: Named::of(&answer.host),
        outcome: answer.outcome().to_string(),
        measured: Measured::default(),
    });
    (host.id, answer)
}

async fn run_on(
    driver: &Driver,
    hosts: &[&Host],
    command: &str,
    output: TextOrJson,
) -> Result<(), RunError> {
    let group = HostGroup {
        action: "exec".to_owned(),
        changes: Vec::new(),
        hosts: hosts.iter().map(|host| Named::of(&host.name)).collect(),
    };
    driver.record(Record::Planned {
        groups: vec![group],
        objects: Vec::new(),
        start_ups: Vec::new(),
    });
    let mut answers: Vec<(HostId, Answer)> = stream::iter(hosts)
        .map(|host| ask(driver, host, command))
        .buffer_unordered(driver.cluster.options.limit)
        .collect()
        .await;
    answers.sort_by_key(|(id, _)| *id);
    let answers: Vec<Answer> = answers.into_iter().map(|(_, answer)| answer).collect();
    report::out_unmasked(&match output {
        TextOrJson::Text => execution::text(&answers),
        TextOrJson::Json => format!("{:#}", execution::json(&answers)),
    });
    execution::failure(&answers).map_or(Ok(()), Err)
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let command = script(&args.command)?;
    let cluster = args.target.load()?;
    let candidates = args.hosts.selector().candidates(&cluster.hosts);
    session::refuse_unset(
        &cluster,
        |usage| matches!(usage, Usage::Environment(id) if candidates.contains(&id)),
    )?;
    session::look(cluster, global, async |session| {
        let driver = &session.driver;
        let hosts = fleet::pick(driver, &args.hosts.selector()).await?;
        session.reporter.clear();
        if args.dry_run.is_on {
            let names = some_of(hosts.iter().map(|host| driver.name(host.id)), usize::MAX);
            report::prose(format!("The command would run on {names}."));
            return Ok(());
        }
        let work = run_on(driver, &hosts, &command, args.output);
        let recorders = fleet::recorders(&driver.cluster);
        Ok(driver
            .recorded(&recorders, &session::holder(), work)
            .await?)
    })
    .await
}
