//! `muster status`.

use super::options::{Hosts, Target};
use super::{Error, Global, session};
use crate::plan::{self, Apply, Command, History, Inputs, Request};
use crate::report::{self, status::Status};

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    hosts: Hosts,
    /// The status's format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let request = Request {
        command: Command::Apply(Apply::default()),
        selector: args.hosts.selector(),
    };
    let status = session::look(args.target.load()?, global, async |session| {
        let observed = session.driver.observe(&request.selector).await?;
        // Each host's action is known without the facts that the plan would go on to ask for.
        let inputs = Inputs {
            cluster: &session.driver.cluster,
            observed: &observed,
            history: &History::default(),
        };
        Ok(Status::new(&observed, &plan::make(&request, inputs)))
    })
    .await?;
    report::out(match args.output {
        Format::Text => status.text(),
        Format::Json => format!("{:#}", serde_json::json!(status)),
    });
    Ok(())
}
