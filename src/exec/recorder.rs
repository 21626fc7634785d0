//! Copies a run's records to the controllers as they come. No step waits for that, and a controller
//! that is away, as for its reboot, catches up when it is back.

use std::time::{Duration, SystemTime};

use futures::future::join_all;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::config::HostId;
use crate::event::RunError;
use crate::exec::context::Context;
use crate::history::{self, Origin, Record};
use crate::host::Op;
use crate::plan::Code;

/// How long the start and the end of a run wait for a controller that does not answer.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_secs(2);

/// How far one controller's copy has got.
#[derive(Clone, Default)]
struct Replica {
    lines: usize,
    /// Why the last write failed, if it did.
    problem: Option<String>,
}

/// One run's file, on several controllers.
struct Writer<'a> {
    context: &'a Context,
    name: String,
    replicas: watch::Sender<Vec<Replica>>,
}

impl Writer<'_> {
    async fn keep_up(&self, index: usize, host: HostId) {
        let mut lines = self.context.run_log.0.subscribe();
        let mut replica = Replica::default();
        loop {
            let Ok(new) = lines
                .wait_for(|all| all.len() > replica.lines)
                .await
                .map(|all| all[replica.lines..].to_vec())
            else {
                return;
            };
            let op = Op::Record {
                name: self.name.clone(),
                lines: new.join("\n"),
                opens: replica.lines == 0,
            };
            let written = self.context.machines[&host].run(&op).await;
            replica.problem = written.err().map(|error| error.to_string());
            if replica.problem.is_none() {
                replica.lines += new.len();
            }
            self.replicas
                .send_modify(|all| all[index] = replica.clone());
            if replica.problem.is_some() {
                sleep(PAUSE).await;
            }
        }
    }

    async fn await_replicas(&self, are_enough: impl FnMut(&Vec<Replica>) -> bool) {
        let _ = timeout(PATIENCE, self.replicas.subscribe().wait_for(are_enough)).await;
    }

    async fn around<T>(
        &self,
        work: impl Future<Output = Result<T, RunError>>,
    ) -> Result<T, RunError> {
        let has_failed = |replica: &Replica| replica.problem.is_some();
        self.await_replicas(|all| {
            all.iter().any(|replica| replica.lines > 0) || all.iter().all(has_failed)
        })
        .await;
        let result = work.await;

        let run_log = &self.context.run_log;
        run_log.add(|| Record::of_end(now(), result.as_ref().err()));
        let total = run_log.0.borrow().len();
        let is_whole = |replica: &Replica| replica.lines == total;
        self.await_replicas(|all| {
            all.iter().any(is_whole)
                && all
                    .iter()
                    .all(|replica| is_whole(replica) || has_failed(replica))
        })
        .await;
        let replicas = self.replicas.borrow().clone();
        if !replicas.iter().any(is_whole) {
            let why = replicas.into_iter().find_map(|replica| replica.problem);
            let why = why.unwrap_or_else(|| "no controller answered in time".to_owned());
            let message = format!("the history lacks this run, or its end: {why}");
            self.context.warn(None, Code::HistoryNotWritten, message);
        }
        result
    }
}

fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

/// What the history says of a run before it has done anything.
pub struct Opening<'a> {
    pub controllers: &'a [HostId],
    pub id: &'a str,
    pub locks: bool,
    pub origin: Origin,
}

/// Does `work`, and records it. A history that cannot be written stops nothing.
pub async fn around<T>(
    context: &Context,
    opening: Opening<'_>,
    work: impl Future<Output = Result<T, RunError>>,
) -> Result<T, RunError> {
    let time = now();
    let writer = Writer {
        context,
        name: history::file_name(&time, opening.id, opening.locks),
        replicas: watch::Sender::new(vec![Replica::default(); opening.controllers.len()]),
    };
    let began = Record::Began {
        id: opening.id.to_owned(),
        time,
        locks: opening.locks,
        origin: opening.origin,
    };
    context.run_log.0.send_replace(vec![began.to_line(0)]);
    let each = opening.controllers.iter().enumerate();
    let writing = join_all(each.map(|(index, host)| writer.keep_up(index, *host)));
    let result = tokio::select! {
        result = writer.around(work) => result,
        _ = writing => unreachable!("the run log outlives its readers"),
    };
    context.run_log.0.send_replace(Vec::new());
    result
}
