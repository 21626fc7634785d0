//! The steps that get a host ready without changing it: staging files and join tokens, and asking
//! the staged k0s. What one host's step found out is shared with the others'.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{Mutex, OnceCell, Semaphore};
use tokio::time::Instant;

use super::context::Context;
use super::download::{self, Releases};
use super::error::StepError;
use crate::config::HostId;
use crate::digest::Digest;
use crate::event::Event;
use crate::facts::LARGE;
use crate::host::answer::{self, Validated};
use crate::host::{Op, Payload, Transfer};
use crate::k0s::release::Checksums;
use crate::k0s::{Role, Version, table, token};
use crate::observe::{local, releases};
use crate::plan::{JoinToken, Stage, Staging, StepName, Validation};
use crate::render::{File, Kind, Source};
use crate::retry::{self, Again};
use crate::secret;

/// A script has a minute to arrive, while thirty hosts may share a slow link.
const BYTES_AT_ONCE: usize = 256 << 10;

/// What the staging steps of one run share.
pub struct Stager {
    /// One permit for each large file that may be on its way at once.
    uploads: Semaphore,
    releases: Releases,
    validations: Mutex<BTreeMap<String, Arc<OnceCell<Validated>>>>,
    /// One short-lived token for all the hosts of a role, with when it was made.
    tokens: Mutex<BTreeMap<&'static str, (Instant, String)>>,
    versions: std::sync::Mutex<BTreeMap<Digest, Version>>,
}

/// Where a file's content comes from.
struct Content {
    payload: Payload,
    /// The bytes that are sent from here, unless they are text.
    size: u64,
    expected: Option<Digest>,
}

impl Content {
    fn local(path: PathBuf, size: u64, expected: Option<Digest>) -> Self {
        Self {
            payload: Payload::Local {
                path,
                sent: Arc::default(),
            },
            size,
            expected,
        }
    }
}

fn remember_secrets(join_token: &str) {
    secret::remember(join_token);
    let kubeconfig = token::decode(join_token).unwrap_or_default();
    if let Some(bearer) = token::field(&kubeconfig, "token") {
        secret::remember(bearer);
    }
}

async fn create_token(context: &Context, request: &JoinToken) -> Result<String, StepError> {
    let plane = context.api.control_plane().await;
    let (issuer, paths) = request
        .issuers
        .iter()
        .find(|(id, _)| plane.is_ready(*id))
        .ok_or(StepError::NoTokenIssuer)?;
    let op = Op::CreateToken {
        paths: paths.clone(),
        role: request.role,
        expiry: request.expiry,
    };
    let token = String::from_utf8_lossy(&context.run(*issuer, op).await?)
        .trim()
        .to_owned();
    remember_secrets(&token);
    Ok(token)
}

async fn ask_k0s(context: &Context, host: HostId, op: Op) -> Result<Validated, StepError> {
    Ok(answer::validated(&context.run(host, op).await?))
}

impl Stager {
    pub fn new(uploads: usize) -> Self {
        Self {
            uploads: Semaphore::new(uploads),
            releases: Releases::default(),
            validations: Mutex::default(),
            tokens: Mutex::default(),
            versions: std::sync::Mutex::default(),
        }
    }

    /// The versions of the local binaries that a host has run so far.
    pub fn versions_read(&self) -> BTreeMap<Digest, Version> {
        self.versions.lock().expect("no holder panics").clone()
    }

    async fn content(
        &self,
        context: &Context,
        host: HostId,
        file: &File,
        stage: &Stage,
    ) -> Result<Content, StepError> {
        let mut expected = file.digest.clone();
        let (url, via_operator) = match &file.source {
            Source::Text(text) => {
                return Ok(Content {
                    payload: Payload::Text(text.clone()),
                    size: 0,
                    expected,
                });
            }
            Source::Local { path, size } if *size <= Transfer::SMALL => {
                let bytes = tokio::fs::read(path).await.map_err(local::at(path))?;
                return Ok(Content {
                    payload: Payload::Bytes(bytes.into()),
                    size: *size,
                    expected,
                });
            }
            Source::Local { path, size } => {
                return Ok(Content::local(path.clone(), *size, expected));
            }
            Source::Url { url, via_operator } => (url.clone(), *via_operator),
        };
        let version = stage.version.as_ref().ok_or(StepError::NoVersion);
        if via_operator {
            let version = version?;
            if !releases::is_cached(&url, version) {
                context.step(host, StepName::Download, secret::url(&url));
            }
            let (path, cached) = self.releases.get(&url, version).await?;
            return Ok(Content::local(path, cached.size, Some(cached.digest)));
        }
        context.step(host, StepName::Download, secret::url(&url));
        let environment = stage.environment.clone();
        if file.kind == Kind::Binary {
            let version = version?;
            let checksums = Checksums::beside(&url, version);
            let fetch = Op::Fetch {
                url: checksums.url.clone(),
                environment: environment.clone(),
            };
            let list = download::on_host(context, host, fetch).await?;
            expected = releases::published(&checksums, &String::from_utf8_lossy(&list))?;
        }
        Ok(Content {
            payload: Payload::Url { url, environment },
            size: 0,
            expected,
        })
    }

    async fn send(
        &self,
        context: &Context,
        host: HostId,
        transfer: Transfer,
        size: u64,
    ) -> Result<(), StepError> {
        let mut _permit = None;
        if let Payload::Local { sent, .. } = &transfer.payload
            && size >= LARGE
        {
            _permit = self.uploads.acquire().await.ok();
            let path = transfer.place.path.clone();
            context.emit(Event::Transfer {
                host: context.name(host),
                path,
                bytes: size,
                sent: sent.clone(),
            });
        }
        download::on_host(context, host, Op::Stage(vec![transfer])).await?;
        Ok(())
    }

    pub async fn stage(
        &self,
        context: &Context,
        host: HostId,
        stage: &Stage,
    ) -> Result<(), StepError> {
        let mut small = Vec::new();
        for Staging {
            file,
            place,
            is_staged,
        } in &stage.files
        {
            let Content {
                payload,
                size,
                expected,
            } = if *is_staged {
                Content {
                    payload: Payload::Staged,
                    size: 0,
                    expected: None,
                }
            } else {
                self.content(context, host, file, stage).await?
            };
            let tag = if file.kind == Kind::Binary {
                "k0s".to_owned()
            } else {
                file.mark()
            };
            let transfer = Transfer {
                place: place.clone(),
                access: file.access.clone(),
                payload,
                expected,
                tag,
            };
            if transfer.is_small() {
                small.push(transfer);
            } else {
                self.send(context, host, transfer, size).await?;
            }
            if small.iter().map(Transfer::script_bytes).sum::<usize>() >= BYTES_AT_ONCE {
                let batch = std::mem::take(&mut small);
                context.run(host, Op::Stage(batch)).await?;
            }
        }
        if !small.is_empty() {
            context.run(host, Op::Stage(small)).await?;
        }
        Ok(())
    }

    async fn token(&self, context: &Context, request: &JoinToken) -> Result<String, StepError> {
        let mut tokens = self.tokens.lock().await;
        let role = request.role.command();
        if tokens
            .get(role)
            .is_none_or(|(made, _)| made.elapsed() >= request.shared_for)
        {
            // A controller that has only just started may need a moment more.
            let attempts = retry::API.run(
                async || create_token(context, request).await,
                |_| Again::Soon,
            );
            tokens.insert(role, (Instant::now(), attempts.await?));
        }
        Ok(tokens[role].1.clone())
    }

    pub async fn stage_token(
        &self,
        context: &Context,
        host: HostId,
        request: &JoinToken,
    ) -> Result<(), StepError> {
        let file = File::text(
            Kind::Upkeep,
            &request.place.path,
            0o600,
            self.token(context, request).await?,
        );
        self.stage(context, host, &Stage::of_one(file, request.place.clone()))
            .await
    }

    pub async fn read_version(
        &self,
        context: &Context,
        host: HostId,
        binary: &str,
        digest: &Digest,
    ) -> Result<(), StepError> {
        let op = Op::Validate {
            binary: binary.to_owned(),
            role: Role::Worker,
            config: None,
            feature_gates: None,
        };
        let version = ask_k0s(context, host, op)
            .await?
            .version
            .ok_or(StepError::NotK0s)?;
        self.versions
            .lock()
            .expect("no holder panics")
            .insert(digest.clone(), version);
        Ok(())
    }

    pub async fn validate(
        &self,
        context: &Context,
        host: HostId,
        validation: &Validation,
    ) -> Result<(), StepError> {
        let op = Op::Validate {
            binary: validation.binary.clone(),
            role: validation.role,
            config: validation.config.clone(),
            feature_gates: validation.feature_gates.clone(),
        };
        let shared = match &validation.shared_as {
            Some(key) => self
                .validations
                .lock()
                .await
                .entry(key.clone())
                .or_default()
                .clone(),
            None => Arc::default(),
        };
        let said = shared
            .get_or_try_init(|| ask_k0s(context, host, op))
            .await?;
        let mut problems = table::reject_by_help(&said.help, &validation.flags);
        if let (Some(actual), Some(desired)) = (&said.version, &validation.version)
            && actual != desired
        {
            problems.push(format!(
                "the k0s binary is {actual}, and the version asked for is {desired}"
            ));
        }
        if let Some(why) = &said.invalid {
            problems.push(format!(
                "k0s refuses k0s.yaml: {}",
                secret::scrub(why.trim())
            ));
        }
        if problems.is_empty() {
            Ok(())
        } else {
            Err(StepError::NotAllowed(problems))
        }
    }
}
