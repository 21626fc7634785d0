//! What each kind of step on a host does. The longer ones have files of their own.

use super::context::Context;
use super::error::StepError;
use super::task::Running;
use super::transaction::Transaction;
use super::{backup, checks, drain, gate, health, leadership, maintenance, pods, rollback};
use crate::config::HostId;
use crate::facts::resources::Node;
use crate::facts::{Destination, marks};
use crate::host::{Op, answer};
use crate::k0s::requirements;
use crate::observe;
use crate::plan::{
    Bundle, Code, Commit, Hook, NodeUpdate, Requirement, Step, StepName, Sysinfo, Wipe, requirement,
};

async fn hook(context: &Context, host: HostId, hook: &Hook) -> Result<(), StepError> {
    let point = hook.point;
    for (number, command) in (1..).zip(&hook.commands) {
        context.step(host, StepName::Hook, format!("{point}, command {number}"));
        let op = Op::Hook {
            command: command.clone(),
            environment: hook.environment.clone(),
        };
        let output = context
            .run(host, op)
            .await
            .map_err(|source| StepError::Hook { point, source })?;
        tracing::debug!(
            "{}: {point}: {}",
            context.name(host),
            String::from_utf8_lossy(&output).trim_end()
        );
    }
    if hook.is_owed {
        context.run(host, Op::HookPassed(point)).await?;
    }
    Ok(())
}

async fn sysinfo(context: &Context, host: HostId, check: &Sysinfo) -> Result<(), StepError> {
    let op = Op::Sysinfo {
        binary: check.binary.clone(),
        role: check.role,
        data_dir: check.data_dir.clone(),
    };
    let report = String::from_utf8_lossy(&context.run(host, op).await?).into_owned();
    let mut rejections = requirements::rejections(&report);
    rejections.retain(|line| !check.excused.iter().any(|probe| line.starts_with(probe)));
    if rejections.is_empty() {
        return Ok(());
    }
    let error = StepError::Unfit(rejections.join("; "));
    if check.is_binding {
        return Err(error);
    }
    context.warn(
        Some(host),
        Code::PreflightDoubt,
        format!("{error}. It is asked again after the hooks"),
    );
    Ok(())
}

async fn unmet(
    context: &Context,
    host: HostId,
    requirement: &Requirement,
) -> Result<Option<String>, StepError> {
    let preflight = async |host: HostId, destinations: Vec<Destination>| {
        observe::ask(
            &*context.machines[&host],
            &Op::Preflight(destinations),
            answer::preflight,
        )
        .await
    };
    Ok(match requirement {
        Requirement::Port(port) => {
            requirement::taken_port(port, &preflight(host, Vec::new()).await?)
        }
        Requirement::Route(route) => {
            let facts = preflight(route.from, vec![route.to.clone()]).await?;
            route
                .problem(&facts)
                .map(|problem| format!("{} {problem}", context.name(route.from)))
        }
        Requirement::Room { paths, mebibytes } => {
            let facts = observe::host(&*context.machines[&host], paths, Vec::new()).await?;
            requirement::lack_of_room(&facts, &paths.data_dir, *mebibytes)
        }
    })
}

async fn recheck(
    context: &Context,
    host: HostId,
    requirements: &[Requirement],
) -> Result<(), StepError> {
    for requirement in requirements {
        if let Some(problem) = unmet(context, host, requirement).await? {
            return Err(StepError::Preflight(format!(
                "{problem} (--skip-preflight={})",
                requirement.check()
            )));
        }
    }
    Ok(())
}

async fn import_images(context: &Context, host: HostId, bundle: &Bundle) -> Result<(), StepError> {
    context.step(host, StepName::Stage, "importing images");
    context.run(host, Op::ImportImages(bundle.clone())).await?;
    Ok(())
}

/// Lifts muster's marks, and makes `edit` in the same patch.
async fn uncordon(
    context: &Context,
    host: HostId,
    name: &str,
    edit: impl Fn(&mut Node),
) -> Result<(), StepError> {
    let edited = context.api.edit_node(name, |node| {
        marks::release(node);
        edit(node);
    });
    match edited.await? {
        Some(before) if marks::has_foreign_cordon(&before) => {
            context.note(
                Some(host),
                "it stays cordoned, as the cordon is someone else's",
            );
        }
        Some(before) if before.spec.unschedulable => context.step(host, StepName::Uncordon, ""),
        _ => {}
    }
    context.drains.ledger().release(host);
    Ok(())
}

async fn update_node(
    context: &Context,
    host: HostId,
    update: &NodeUpdate,
) -> Result<(), StepError> {
    let version = update.version.as_ref();
    uncordon(context, host, &update.name, |node| {
        update.desired.impose(node, &update.previous, version)
    })
    .await
}

async fn reset(context: &Context, host: HostId, wipe: &Wipe) -> Result<(), StepError> {
    context.step(host, StepName::Reset, "");
    context.api.forget(host);
    let remains = answer::remains(&context.run(host, Op::Reset(wipe.clone())).await?);
    for path in remains
        .kept
        .iter()
        .filter(|path| !wipe.keeps(path) && !wipe.staged.contains(path))
    {
        context.note(Some(host), format!("kept {path}"));
    }
    if remains.left.is_empty() {
        Ok(())
    } else {
        Err(StepError::NotRemoved(remains.left))
    }
}

impl Running<'_> {
    fn open_transaction(&mut self) -> &mut Transaction {
        self.transaction
            .as_mut()
            .expect("the planner puts a commit before this step")
    }

    async fn keep_open_during<T>(&self, work: impl Future<Output = T>) -> T {
        let work = Box::pin(work);
        match &self.transaction {
            Some(open) => open.keep_open_during(self.context, work).await,
            None => work.await,
        }
    }
}

pub async fn run(running: &mut Running<'_>, step: &Step) -> Result<(), StepError> {
    let (context, host) = (running.context, running.host);
    match step {
        Step::Stage(stage) => context.stager.stage(context, host, stage).await?,
        Step::ReadVersion { binary, digest } => {
            context
                .stager
                .read_version(context, host, binary, digest)
                .await?
        }
        Step::Validate(validation) => context.stager.validate(context, host, validation).await?,
        Step::Sysinfo(check) => sysinfo(context, host, check).await?,
        Step::ImportImages(bundle) => import_images(context, host, bundle).await?,
        Step::StageToken(token) => context.stager.stage_token(context, host, token).await?,
        Step::NoteRevision { paths, note } => {
            context
                .run(
                    host,
                    Op::Write {
                        commit: Commit::new(paths, Vec::new()),
                        note: Some(note.clone()),
                    },
                )
                .await?;
        }
        Step::Gate(question) => gate::pass(context, host, question).await?,
        Step::Checks(checks) => checks::pass(context, host, checks).await?,
        Step::Soak { duration, steps } => checks::soak(running, *duration, steps).await?,
        Step::OweHook(point) => {
            running.is_out_of_service = true;
            context.run(host, Op::OweHook(*point)).await?;
        }
        Step::Hook(commands) => {
            running
                .keep_open_during(hook(context, host, commands))
                .await?
        }
        Step::Cordon { node } => drain::cordon(context, host, node).await?,
        Step::Drain(plan) => running.drained = Some(drain::empty(context, host, plan).await?),
        Step::AwaitDetach { node, timeout } => {
            drain::await_detach(context, host, node, *timeout).await?
        }
        Step::Taint {
            unless_pods_stay: true,
            ..
        } if running.drained == Some(drain::Drained::PodsStay) => {
            context.note(
                Some(host),
                "it is not tainted, as that would evict the pods that stay",
            );
        }
        Step::Taint { node, taint, .. } => {
            context
                .api
                .edit_node(node, |node| marks::taint(node, taint))
                .await?;
        }
        Step::TakeBaseline { node, reboots } => {
            pods::take_baseline(context, host, node, *reboots).await?
        }
        Step::RunCommand(command) => {
            running.has_run_command = true;
            running.is_out_of_service = true;
            maintenance::run(context, host, command).await?
        }
        Step::IfRebootPending(_) => {
            running.is_reboot_pending = maintenance::is_reboot_pending(context, host).await?
        }
        Step::ExpectReboot { node } => {
            pods::edit_baseline(context, node, |baseline| baseline.reboots = true).await?
        }
        Step::Write { commit, note } => {
            context
                .run(
                    host,
                    Op::Write {
                        commit: commit.clone(),
                        note: note.clone(),
                    },
                )
                .await?;
        }
        Step::Commit { commit, timer } => {
            context.step(host, running.task.name_of(step), "");
            running.is_out_of_service = true;
            running
                .transaction
                .insert(Transaction::new(host, commit, *timer))
                .commit(context)
                .await?;
        }
        Step::Restore {
            paths,
            archive,
            config,
        } => backup::restore(context, host, paths, archive, config.as_deref()).await?,
        Step::WithdrawProfile(name) => context.api.delete_worker_profile(name).await?,
        Step::Restart(paths) => running.open_transaction().restart(context, paths).await?,
        Step::Reboot(paths) => running.open_transaction().reboot(context, paths).await?,
        Step::HandOver(check) => {
            health::await_start(context, host, check).await?;
            context.hand_overs.add(host);
        }
        Step::AwaitHealth(check) => health::prove(context, host, check).await?,
        Step::AwaitRecovery(check) => health::prove_as_it_runs(context, host, check).await?,
        Step::Recheck(requirements) => {
            running
                .keep_open_during(recheck(context, host, requirements))
                .await?
        }
        Step::MoveBackups(step) => backup::hand_over(context, host, step).await?,
        Step::Lead(lead) => {
            running
                .keep_open_during(leadership::prove(context, lead))
                .await?;
            context.run(host, Op::HasLed).await?;
        }
        Step::AwaitPods(check) => {
            running
                .keep_open_during(pods::prove(context, host, check))
                .await?
        }
        Step::Disarm => running.open_transaction().disarm(context).await?,
        Step::Confirm => {
            running.open_transaction().confirm(context).await?;
            running.transaction = None;
            running.is_out_of_service = false;
            running.has_run_command = false;
            running.is_confirmed = true;
        }
        Step::UpdateNode(update) => update_node(context, host, update).await?,
        Step::Uncordon { node } => uncordon(context, host, node, |_| {}).await?,
        Step::AwaitWorkloads(wait) => drain::await_workloads(context, host, wait).await?,
        Step::LeaveEtcd { member } => gate::leave_etcd(context, host, member).await?,
        Step::Reset(wipe) => reset(context, host, wipe).await?,
        Step::DeleteNode(name) => context.api.delete_node(name).await?,
        Step::DeleteControlNode(name) => context.api.delete_control_node(name).await?,
        Step::Backup {
            paths,
            into: Some(path),
            database,
            ..
        } => backup::download(context, host, paths, path, *database).await?,
        Step::Backup {
            paths,
            into: None,
            hop,
            database,
        } => backup::leave_on_host(context, host, paths, *database, hop.clone()).await?,
        Step::Recover {
            transaction,
            recovery,
        } => rollback::recover(running, transaction, recovery).await?,
    }
    Ok(())
}
