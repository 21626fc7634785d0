//! `muster history`.

use futures::future::join_all;
use serde_json::json;

use super::options::{ConfigPaths, TextOrJson};
use super::{Error, Global, fleet, session};
use crate::event::RunError;
use crate::exec::Driver;
use crate::history::{self, Run};
use crate::host::{Op, answer};
use crate::plan::FORMAT_VERSION;
use crate::text::count;
use crate::{observe, report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: ConfigPaths,
    /// How many of the latest runs to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
    last: u16,
    /// The history's format
    #[arg(short, long, value_enum, default_value_t)]
    output: TextOrJson,
}

/// The latest runs that any controller knows of. It needs SSH, and not the API.
pub async fn read(driver: &Driver, last: usize) -> Result<Vec<Run>, RunError> {
    let controllers = fleet::recorders(&driver.cluster);
    let op = Op::History(last);
    let questions = controllers
        .iter()
        .map(|id| observe::ask(driver.machine(*id), &op, answer::history));
    let answers = driver.stop().unless_requested(join_all(questions)).await;
    let (mut copies, mut problems) = (Vec::new(), Vec::new());
    for (id, answer) in controllers.iter().zip(answers.ok_or(RunError::Stopped)?) {
        match answer {
            Ok(copy) => copies.push(copy),
            Err(error) => problems.push(format!("{}: {error}", driver.name(*id))),
        }
    }
    if copies.is_empty() {
        return Err(RunError::Incomplete(problems.join("\n")));
    }
    for problem in problems {
        report::warning(format!("{problem}; runs that only it has are missing"));
    }
    let merged = history::merge(&copies, last);
    if merged.newer > 0 {
        let runs = count(merged.newer, "run");
        report::warning(format!(
            "a newer muster has recorded {runs}, which this one cannot read"
        ));
    }
    Ok(merged.runs)
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let cluster = args.target.load()?;
    let name = cluster.name.clone();
    let runs = session::look(cluster, global, async |session| {
        Ok(read(&session.driver, args.last.into()).await?)
    })
    .await?;
    match args.output {
        TextOrJson::Text => report::prose(report::history::text(&runs)),
        TextOrJson::Json => {
            let document = json!({"formatVersion": FORMAT_VERSION, "cluster": name, "runs": runs});
            report::out(format!("{document:#}"));
        }
    }
    Ok(())
}
