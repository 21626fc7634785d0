//! `muster status`.

use super::session::{self, Hosts, Output, Target};
use super::{Error, Global};
use crate::phase::survey;
use crate::plan::{self, Intent};
use crate::report::{self, status::Status};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    hosts: Hosts,
    /// The status's format
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let status = session::look(args.target.load()?, global, async |fleet| {
        let survey = survey::take(fleet, &args.hosts.selector()).await?;
        Ok(Status::new(
            &survey,
            &plan::make(&fleet.cluster, &survey, Intent::default()),
        ))
    })
    .await?;
    report::out(if args.output == Output::Json {
        format!("{:#}", serde_json::json!(status))
    } else {
        status.text()
    });
    Ok(())
}
