//! What the commands share that show their plan and ask before they run it.

use super::options::{Force, Rollout};
use super::session::{self, Session};
use super::{Error, Global, plan};
use crate::config::Cluster;
use crate::plan::{Approval, Command, Plan, Request};
use crate::prompt;

/// Shows a plan, and fails unless the operator agrees.
pub async fn confirm(session: &Session, plan: &Plan, question: String) -> Result<(), Error> {
    session.reporter.show_for_question(plan);
    match session
        .driver
        .stop()
        .unless_requested(prompt::confirm(question))
        .await
    {
        Some(Some(true)) => Ok(()),
        Some(None) => Err(Error::usage(
            "there is no terminal to ask on; --force goes ahead without asking",
        )),
        Some(Some(false)) | None => Err(Error::failed("not confirmed; no host was changed")),
    }
}

/// The plan of a command that no other run may be in the way of.
pub async fn preview(session: &Session, request: &Request) -> Result<Plan, Error> {
    let planned = plan::preview(session, request).await?;
    planned.check_lock()?;
    Ok(planned.plan)
}

/// Shows the plan, asks, and runs it.
pub async fn carry_out(
    session: &Session,
    command: Command,
    rollout: &Rollout,
    force: Force,
    question: &str,
) -> Result<(), Error> {
    let request = Request::on_all_hosts(command).allowing(rollout.allow.consents());
    if rollout.dry_run.is_on {
        let plan = preview(session, &request).await?;
        session.reporter.clear();
        return plan::print(&plan, rollout.output);
    }
    let driver = &session.driver;
    let first = driver.prepare(&request, Approval::Unlimited).await?;
    if !first.phases.is_empty() && !force.is_on {
        confirm(session, &first, question.to_owned()).await?;
    }
    let holder = session::holder();
    Ok(driver
        .execute(&request, first, Approval::Unlimited, &holder)
        .await?)
}

/// Does `work` in a session that shows progress, unless this is a dry run.
pub async fn in_session(
    cluster: Result<Cluster, Error>,
    rollout: &Rollout,
    global: &Global,
    work: impl AsyncFnOnce(&Session) -> Result<(), Error>,
) -> Result<(), Error> {
    if rollout.dry_run.is_on {
        session::look(cluster?, global, work).await
    } else {
        session::change(cluster, rollout.output.mode()?, global, work).await
    }
}
