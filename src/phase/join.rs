//! Founding the cluster, and joining hosts to it.

use std::path::Path;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::stage::Stager;
use super::{Outcome, Request, RunError, keepsakes, remove};
use crate::digest;
use crate::host::{Change, Op, Purpose, Site, Slot, Swap};
use crate::k0s::token;
use crate::observe::{self, STATE_DIR, local};
use crate::plan::{HostPlan, Plan, Stage, Work};
use crate::render::{self, File, Kind, Source};
use crate::rollout::health::Expectation;
use crate::rollout::turn::{self, Rollout};
use crate::rollout::{Failure, Fault, Fleet, Left, health, undo};
use crate::secret;

/// A token is handed out for this long, and then lives on for one host's time to join.
const HANDED_OUT: Duration = Duration::from_secs(300);

/// One short-lived token for all the hosts of a role. `finish` invalidates it.
struct Tokens<'a> {
    rollout: Rollout<'a>,
    controller: bool,
    current: Mutex<Option<(Instant, String)>>,
}

impl<'a> Tokens<'a> {
    fn new(rollout: Rollout<'a>, controller: bool) -> Self {
        Self {
            rollout,
            controller,
            current: Mutex::default(),
        }
    }

    async fn get(&self) -> Result<String, Fault> {
        let fleet = self.rollout.fleet;
        let mut current = self.current.lock().await;
        if let Some((_, token)) = current
            .as_ref()
            .filter(|(made, _)| made.elapsed() < HANDED_OUT)
        {
            return Ok(token.clone());
        }
        // Without an external address, workers stay with the controller that made their token.
        let plane = fleet.api.control_plane().await;
        let issuer = plane
            .health
            .iter()
            .find(|(i, health)| health.api_ready && !fleet.cluster.hosts[**i].reset);
        let (&issuer, _) = issuer.ok_or_else(|| {
            Fault::Rejected("no controller is ready to make a join token".to_owned())
        })?;
        let expiry = HANDED_OUT
            + fleet
                .cluster
                .options
                .health_timeout
                .min(Duration::from_secs(1500));
        let op = Op::CreateToken {
            site: observe::site(&fleet.cluster.hosts[issuer]),
            controller: self.controller,
            expiry,
        };
        let token = String::from_utf8_lossy(&fleet.run(issuer, op).await?)
            .trim()
            .to_owned();
        secret::remember(&token);
        token::decode(&token)
            .iter()
            .filter_map(|kubeconfig| token::field(kubeconfig, "token"))
            .for_each(secret::remember);
        Ok(current.insert((Instant::now(), token)).1.clone())
    }
}

/// Puts files in place at once, outside any turn.
pub async fn place(fleet: &Fleet, host: usize, site: &Site, files: &[File]) -> Result<(), Fault> {
    Stager::new(fleet).stage(host, files, None).await?;
    let changes = files
        .iter()
        .map(|file| Change::Put(Slot::new(&file.path)))
        .collect();
    let purpose = Purpose::Write {
        instance: String::new(),
        revision: String::new(),
    };
    fleet
        .run(
            host,
            Op::Swap {
                site: site.clone(),
                swap: Swap {
                    changes,
                    memos: Vec::new(),
                    users: Vec::new(),
                    purpose,
                },
            },
        )
        .await?;
    Ok(())
}

pub(super) fn check_restore(request: &Request, plan: Plan) -> Result<Plan, RunError> {
    match request.restore {
        Some(_) if plan.founder.is_none() => Err(RunError::refused(
            "--restore-from fills a new cluster, and this one exists; `muster rebuild --restore-from` replaces it",
        )),
        _ => Ok(plan),
    }
}

async fn restore(fleet: &Fleet, host: usize, site: &Site, archive: &Path) -> Result<(), Fault> {
    fleet.step(host, "restore", archive.display().to_string());
    let known = local::describe(archive)?;
    let source = Source::Local {
        path: archive.to_owned(),
        size: known.size,
    };
    let file = File {
        source,
        digest: Some(known.digest),
        ..File::text(
            Kind::Upkeep,
            &format!("{STATE_DIR}/backup.tar.gz"),
            0o600,
            "",
        )
    };
    Stager::new(fleet).stage(host, [&file], None).await?;
    fleet
        .run(
            host,
            Op::Restore {
                site: site.clone(),
                archive: Slot::new(&file.path).staged,
            },
        )
        .await?;
    Ok(())
}

/// What a host starts from: a token, or for the founder nothing, a backup, or an earlier CA.
enum Origin<'a> {
    Token(&'a Tokens<'a>),
    Founder(&'a Request<'a>),
}

async fn start(
    rollout: Rollout<'_>,
    host: &HostPlan,
    origin: &Origin<'_>,
    id: &str,
) -> Result<(), Fault> {
    let (fleet, i) = (rollout.fleet, host.index);
    let (work, _) = rollout.subject(host);
    let (entry, site) = (&fleet.cluster.hosts[i], &work.wanted.site);
    let mut first: Vec<File> = Vec::new();
    match origin {
        Origin::Token(_) if render::spent_token(entry, None).is_none() => {}
        Origin::Token(tokens) => first.push(File::text(
            Kind::Upkeep,
            &site.token,
            0o600,
            tokens.get().await?,
        )),
        Origin::Founder(request) => first.extend(
            request
                .keepsakes
                .map(|kept| keepsakes::authority_files(kept, site))
                .unwrap_or_default(),
        ),
    }
    Stager::new(fleet).stage(i, &first, None).await?;
    let mut work: Work = work.clone();
    work.files.put.extend(first);

    fleet.step(i, "install", "");
    fleet
        .run(
            i,
            turn::swap(
                &work,
                Purpose::Turn {
                    id: id.to_owned(),
                    undo_after: None,
                },
            ),
        )
        .await?;
    turn::hooks(fleet, i, "apply.before").await?;
    turn::hooks(fleet, i, "install.before").await?;
    if let Origin::Founder(Request {
        restore: Some(archive),
        ..
    }) = origin
    {
        restore(fleet, i, site, archive).await?;
    }
    fleet
        .run(
            i,
            Op::Restart {
                site: site.clone(),
                id: id.to_owned(),
                reboot: false,
            },
        )
        .await?;
    // A new Node may need a network plugin from the manifests before it can be Ready.
    health::prove(
        fleet,
        i,
        &Expectation {
            joining: true,
            ..turn::expectation(&work, false)
        },
    )
    .await
}

async fn install(
    rollout: Rollout<'_>,
    host: &HostPlan,
    origin: &Origin<'_>,
) -> Result<(), Box<Failure>> {
    let (fleet, i) = (rollout.fleet, host.index);
    let (work, _) = rollout.subject(host);
    fleet
        .may_proceed()
        .await
        .map_err(fleet.at(i, "install", Left::Unchanged))?;
    if let Some(member) = &host.old_member {
        remove::leave_etcd(rollout, i, member)
            .await
            .map_err(fleet.at(i, "leave etcd", Left::Unchanged))?;
    }
    let id = digest::nonce();
    let started = start(rollout, host, origin, &id).await;
    let closed = undo::confirm(fleet, i, &id).await;
    if let Err(fault) = started {
        let journal = if matches!(fault, Fault::CrashLoop(_) | Fault::Deadline { .. }) {
            health::journal(fleet, i, &work.wanted.site).await
        } else {
            Vec::new()
        };
        return Err(Box::new(Failure {
            host: Some(host.name.clone()),
            step: "install",
            fault,
            journal,
            left: Left::NotJoined,
        }));
    }
    let finish = async {
        closed?;
        if let Some(spent) = render::spent_token(&fleet.cluster.hosts[i], None)
            .filter(|_| matches!(origin, Origin::Token(_)))
        {
            place(fleet, i, &work.wanted.site, &[spent]).await?;
        }
        turn::restore_node(fleet, work).await?;
        turn::hooks(fleet, i, "install.after").await
    };
    finish.await.map_err(fleet.at(i, "install", Left::Partway))
}

/// One at a time: a new etcd member counts towards the quorum before it has started.
pub async fn controllers<'a>(rollout: Rollout<'a>, hosts: Vec<&'a HostPlan>) -> Outcome {
    let tokens = Tokens::new(rollout, true);
    for host in hosts {
        rollout
            .fleet
            .account(host, install(rollout, host, &Origin::Token(&tokens)))
            .await
            .map_err(|failure| vec![*failure])?;
    }
    Ok(())
}

pub async fn workers<'a>(rollout: Rollout<'a>, hosts: Vec<&'a HostPlan>) -> Outcome {
    let (fleet, tokens) = (rollout.fleet, Tokens::new(rollout, false));
    let origin = &Origin::Token(&tokens);
    fleet
        .each(hosts.into_iter().map(|host| {
            (
                host.index,
                fleet.account(host, install(rollout, host, origin)),
            )
        }))
        .await
}

/// Founds the cluster and joins the second controller; then the workers join while the others do.
pub async fn create(rollout: Rollout<'_>, request: &Request<'_>) -> Outcome {
    let (fleet, nodes) = (rollout.fleet, rollout.plan.in_stage(Stage::JoinWorkers));
    let mut others = rollout.plan.in_stage(Stage::JoinControllers);
    let founder = others.remove(0);
    fleet.phase("found the cluster", 1);
    fleet
        .account(
            founder,
            install(rollout, founder, &Origin::Founder(request)),
        )
        .await
        .map_err(|failure| vec![*failure])?;
    if others.is_empty() && nodes.is_empty() {
        return Ok(());
    }
    fleet.phase("join", others.len() + nodes.len());
    // The API pauses while etcd grows from one member to two, and a worker that asks for its
    // certificate then may back off for half a minute.
    let rest = others.split_off(others.len().min(1));
    controllers(rollout, others).await?;
    match tokio::join!(controllers(rollout, rest), workers(rollout, nodes)) {
        (Ok(()), Ok(())) => Ok(()),
        (first, second) => Err([first, second]
            .into_iter()
            .filter_map(Result::err)
            .flatten()
            .collect()),
    }
}
