//! `muster status`.

use std::time::Duration;

use console::Term;
use tokio::time::{Instant, sleep};

use super::options::{Concurrency, Files, Hosts, TextOrJson};
use super::{Error, Global, session};
use crate::config::select::Selector;
use crate::exec::Driver;
use crate::facts::Observed;
use crate::plan::diagnosis::{self, Diagnosis};
use crate::plan::{
    self, Apply, Code, Command, Consents, FindingGroup, Inputs, Need, Request, RoundsDone,
};
use crate::report::{self, layout, status::Status};

/// Between the looks of `--wait`.
const PAUSE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    concurrency: Concurrency,
    #[command(flatten)]
    hosts: Hosts,
    /// Exit with status 1 if the cluster is not healthy
    #[arg(long)]
    check: bool,
    /// Wait up to this long for the cluster to be healthy and settled; implies --check
    #[arg(long, value_name = "DURATION", num_args = 0..=1, default_missing_value = "5m", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// The status's format
    #[arg(short, long, value_enum, default_value_t)]
    output: TextOrJson,
}

/// Asks the hosts that seem to be in trouble until nothing more is to be learnt.
async fn diagnose(driver: &Driver, observed: &mut Observed) -> Result<Diagnosis, Error> {
    let (cluster, done, consents) = (
        driver.named_cluster(),
        RoundsDone::default(),
        Consents::new(),
    );
    loop {
        let diagnosis = diagnosis::of(Inputs::new(&cluster, observed, &done, &consents));
        if diagnosis.needs.is_empty() {
            return Ok(diagnosis);
        }
        for need in &diagnosis.needs {
            driver.supply(need, observed).await?;
        }
    }
}

/// Each host's action is known without the facts that a plan would go on to ask for.
fn describe(driver: &Driver, observed: &Observed, diagnosis: &Diagnosis) -> Status {
    let request = Request::on_all_hosts(Command::Apply(Apply::default()));
    let (cluster, done) = (driver.named_cluster(), RoundsDone::default());
    let inputs = Inputs::new(&cluster, observed, &done, &request.consents);
    Status::new(
        inputs,
        &report::shown(&plan::make(&request, inputs)),
        diagnosis,
    )
}

/// The status of a cluster that was observed for a plan.
pub async fn make(driver: &Driver, observed: &mut Observed) -> Result<Status, Error> {
    let reached = observed.reached().map(|(id, _)| id);
    let hosts = reached.filter(|id| observed.is_selected(*id)).collect();
    driver.supply(&Need::Reboots(hosts), observed).await?;
    let diagnosis = diagnose(driver, observed).await?;
    Ok(describe(driver, observed, &diagnosis))
}

/// The first fault, or else the first thing that has yet to settle.
fn obstacle(diagnosis: &Diagnosis) -> Option<String> {
    let settling = diagnosis
        .remarks
        .iter()
        .filter(|finding| finding.code == Code::Settling);
    let groups = FindingGroup::all(diagnosis.faults.iter().chain(settling));
    groups.first().map(FindingGroup::line)
}

/// Looks once, and again until the cluster has settled or `patience` is over.
async fn watch(
    driver: &Driver,
    selector: &Selector,
    patience: Duration,
) -> Result<(Status, Diagnosis), Error> {
    let (began, mut last) = (Instant::now(), String::new());
    loop {
        let mut observed = driver.observe_for_status(selector).await?;
        let diagnosis = diagnose(driver, &mut observed).await?;
        let (Some(obstacle), true) = (obstacle(&diagnosis), began.elapsed() < patience) else {
            return Ok((describe(driver, &observed, &diagnosis), diagnosis));
        };
        // An age in it changes with every look.
        let shape = obstacle.replace(|c: char| c.is_ascii_digit(), "");
        if std::mem::replace(&mut last, shape) != last {
            report::err(format!("waiting: {obstacle}"));
        }
        sleep(PAUSE).await;
    }
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let cluster = args.concurrency.laid_over(args.files.load()?);
    let (selector, patience) = (args.hosts.selector(), args.wait.unwrap_or_default());
    let (status, diagnosis) = session::look(cluster, global, async |session| {
        watch(&session.driver, &selector, patience).await
    })
    .await?;
    report::out(match args.output {
        TextOrJson::Text => status.text(layout::width(&Term::stdout())),
        TextOrJson::Json => format!("{:#}", serde_json::json!(status)),
    });
    match FindingGroup::all(&diagnosis.faults).first() {
        Some(cause) if args.check || args.wait.is_some() => Err(Error::failed(format!(
            "the cluster is not healthy: {}",
            cause.line()
        ))),
        _ => Ok(()),
    }
}
