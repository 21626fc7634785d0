//! The steps that get a host ready without changing it: staging files and join tokens, and asking
//! the staged k0s. What one host's step found out is shared with the others'.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::time::Instant;

use super::download;
use crate::config::HostId;
use crate::digest::Digest;
use crate::event::Event;
use crate::exec::context::{Context, StepError};
use crate::facts::LARGE;
use crate::host::answer::{self, Validated};
use crate::host::{Op, Payload, Transfer};
use crate::k0s::{Role, help, token as join_token};
use crate::k8s::kubeconfig::Kubeconfig;
use crate::observe::{local, releases};
use crate::plan::{Bundle, JoinToken, Stage, StepName, Validation};
use crate::render::{File, FileKind, Source};
use crate::retry::{self, Again};
use crate::secret;

/// A script has a minute to arrive, while thirty hosts may share a slow link.
const BYTES_AT_ONCE: usize = 256 << 10;

/// Where a file's content comes from.
struct Delivery {
    payload: Payload,
    /// The size of a `Payload::Local`; zero for any other.
    size: u64,
    expected: Option<Digest>,
}

impl Delivery {
    fn of(payload: Payload, expected: Option<Digest>) -> Self {
        Self {
            payload,
            size: 0,
            expected,
        }
    }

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
    let kubeconfig = join_token::decode(join_token).unwrap_or_default();
    if let Some(bearer) = Kubeconfig::parse(&kubeconfig).token() {
        secret::remember(bearer);
    }
}

async fn create_token(context: &Context, request: &JoinToken) -> Result<String, StepError> {
    let plane = context.api.control_plane().await;
    let (issuer, paths) = plane
        .first_ready(&request.issuers)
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

async fn content(
    context: &Context,
    host: HostId,
    file: &File,
    stage: &Stage,
) -> Result<Delivery, StepError> {
    let mut expected = file.digest.clone();
    let (url, via_operator) = match &file.source {
        Source::Text(text) => return Ok(Delivery::of(Payload::Text(text.clone()), expected)),
        Source::Local { path, size } if *size <= Transfer::SMALL => {
            let bytes = tokio::fs::read(path).await.map_err(local::at(path))?;
            return Ok(Delivery::of(Payload::Bytes(bytes.into()), expected));
        }
        Source::Local { path, size } => {
            return Ok(Delivery::local(path.clone(), *size, expected));
        }
        Source::Url { url, via_operator } => (url.clone(), *via_operator),
    };
    let version = stage.version.as_ref().ok_or(StepError::NoVersion);
    if via_operator {
        let version = version?;
        if !releases::is_cached(&url, version) {
            context.step(host, StepName::Download, secret::url(&url));
        }
        let (path, cached) = download::into_cache(context, &url, version).await?;
        return Ok(Delivery::local(path, cached.size, Some(cached.digest)));
    }
    context.step(host, StepName::Download, secret::url(&url));
    let environment = stage.environment.clone();
    if file.kind == FileKind::Binary {
        let get_text = async |url: &str| -> Result<String, StepError> {
            let fetch = Op::Fetch {
                url: url.to_owned(),
                environment: environment.clone(),
            };
            let bytes = download::on_host(context, host, fetch).await?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        expected = releases::published(&url, version?, get_text).await?;
    }
    Ok(Delivery::of(Payload::Url { url, environment }, expected))
}

async fn send(
    context: &Context,
    host: HostId,
    transfer: Transfer,
    size: u64,
) -> Result<(), StepError> {
    let mut _permit = None;
    if let Payload::Local { sent, .. } = &transfer.payload
        && size >= LARGE
    {
        _permit = context.staging.uploads.acquire().await.ok();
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

pub async fn files(context: &Context, host: HostId, stage: &Stage) -> Result<(), StepError> {
    if let Some(owners) = &stage.owners {
        context.run(host, Op::AddUsers(owners.clone())).await?;
    }
    let mut small = Vec::new();
    for staging in &stage.files {
        let file = &staging.file;
        let delivery = if staging.is_staged {
            Delivery::of(Payload::Staged, None)
        } else {
            content(context, host, file, stage).await?
        };
        let tag = if file.kind == FileKind::Binary {
            "k0s".to_owned()
        } else {
            file.hash()
        };
        let transfer = Transfer {
            place: staging.place.clone(),
            access: file.access.clone(),
            payload: delivery.payload,
            expected: delivery.expected,
            tag,
        };
        if transfer.is_small() {
            small.push(transfer);
        } else {
            send(context, host, transfer, delivery.size).await?;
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

async fn shared_token(context: &Context, request: &JoinToken) -> Result<String, StepError> {
    let mut tokens = context.staging.tokens.lock().await;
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

pub async fn token(context: &Context, host: HostId, request: &JoinToken) -> Result<(), StepError> {
    let file = File::text(
        FileKind::Bookkeeping,
        &request.place.path,
        0o600,
        shared_token(context, request).await?,
    );
    files(context, host, &Stage::of_one(file, request.place.clone())).await
}

pub async fn read_version(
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
    context
        .staging
        .versions
        .lock()
        .expect("no holder panics")
        .insert(digest.clone(), version);
    Ok(())
}

pub async fn validate(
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
        Some(key) => context
            .staging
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
    let mut problems = help::reject(&said.help, &validation.flags);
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

pub async fn import_images(
    context: &Context,
    host: HostId,
    bundle: &Bundle,
) -> Result<(), StepError> {
    context.step(host, StepName::Stage, "importing images");
    context.run(host, Op::ImportImages(bundle.clone())).await?;
    Ok(())
}
