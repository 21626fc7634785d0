//! `muster status`.

use console::Term;

use super::options::{Concurrency, Files, Hosts, TextOrJson};
use super::{Error, Global, session};
use crate::exec::Driver;
use crate::facts::Observed;
use crate::plan::{self, Apply, Command, Inputs, Need, Plan, Request, RoundsDone};
use crate::report::{self, layout, status::Status};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    concurrency: Concurrency,
    #[command(flatten)]
    hosts: Hosts,
    /// The status's format
    #[arg(short, long, value_enum, default_value_t)]
    output: TextOrJson,
}

/// Asks the hosts what only the status needs to know.
pub async fn make(driver: &Driver, observed: &mut Observed, plan: &Plan) -> Result<Status, Error> {
    let reached = observed.reached().map(|(id, _)| id);
    let hosts = reached.filter(|id| observed.is_selected(*id)).collect();
    driver.supply(&Need::Reboots(hosts), observed).await?;
    Ok(Status::new(observed, &report::shown(plan)))
}

pub async fn run(args: Args, global: &Global) -> Result<(), Error> {
    let request = Request::new(Command::Apply(Apply::default()), args.hosts.selector());
    let status = session::look(
        args.concurrency.laid_over(args.files.load()?),
        global,
        async |session| {
            let mut observed = session.driver.observe(&request.selector).await?;
            // Each host's action is known without the facts that the plan would go on to ask for.
            let (cluster, done) = (session.driver.named_cluster(), RoundsDone::default());
            let inputs = Inputs::new(&cluster, &observed, &done, &request.consents);
            let plan = plan::make(&request, inputs);
            make(&session.driver, &mut observed, &plan).await
        },
    )
    .await?;
    report::out(match args.output {
        TextOrJson::Text => status.text(layout::width(&Term::stdout())),
        TextOrJson::Json => format!("{:#}", serde_json::json!(status)),
    });
    Ok(())
}
