//! The steps that bring what the cluster stores in line with new keys.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures::{StreamExt, TryStreamExt, stream};
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::api::Api;
use crate::config::HostId;
use crate::exec::context::{Context, StepError, await_api};
use crate::facts::x509;
use crate::host::{Op, answer};
use crate::plan::{Code, Rewrite, StepName};
use crate::retry::Progress;
use crate::text::{count, some_of};

/// Few enough to leave an API server to its clients.
const REWRITES_AT_ONCE: usize = 4;

/// Fails unless every Secret is then stored in the new way, as the old one is dropped next.
pub async fn rewrite_secrets(context: &Context, rewrite: &Rewrite) -> Result<(), StepError> {
    let api = &context.api;
    let secrets = api.secret_names().await?;
    let rewrites = stream::iter(&secrets).map(async |secret| {
        let written = api.rewrite_secret(secret).await;
        written.map_err(|error| StepError::NotRewritten(format!("{secret}: {error}")))
    });
    rewrites
        .buffer_unordered(REWRITES_AT_ONCE)
        .try_collect::<()>()
        .await?;
    if let Some(member) = rewrite.member {
        let others = api
            .known_controller(member)?
            .secrets_not_stored_as(&rewrite.prefix)
            .await?;
        if !others.is_empty() {
            return Err(StepError::NotRewritten(some_of(others, 6)));
        }
    }
    context.note(
        None,
        format!("{} written again", count(secrets.len(), "Secret")),
    );
    Ok(())
}

pub async fn await_root_ca(api: &Api, trusted: &str, limit: Duration) -> Result<(), StepError> {
    let wanted = x509::fingerprints(trusted);
    let look = async || {
        let mut lacking = api.root_cas().await?;
        lacking.retain(|(_, given)| !wanted.is_subset(&x509::fingerprints(given)));
        Ok(match lacking.first() {
            Some((namespace, _)) => Progress::Waiting(format!(
                "the namespace {namespace} gives its pods the old CA"
            )),
            None => Progress::Done,
        })
    };
    await_api(limit, look).await
}

/// The ID by which a token names the key that has signed it.
fn key_id(public_key: &str) -> Option<String> {
    let der = SubjectPublicKeyInfoDer::from_pem_slice(public_key.as_bytes()).ok()?;
    Some(BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&der)))
}

fn signer_of(token: &str) -> Option<String> {
    let header = BASE64_URL_SAFE_NO_PAD
        .decode(token.split('.').next()?)
        .ok()?;
    let header: Value = serde_json::from_slice(&header).ok()?;
    header["kid"].as_str().map(str::to_owned)
}

pub async fn renew_tokens(
    context: &Context,
    public_key: &str,
    limit: Duration,
) -> Result<(), StepError> {
    let (api, wanted) = (&context.api, key_id(public_key));
    let mut renewed = Vec::new();
    for stored in api.stored_tokens().await? {
        let secret = stored.secret;
        if signer_of(&stored.token) == wanted {
            continue;
        }
        if stored.is_immutable {
            let problem = format!(
                "the Secret {secret} is immutable, so its token stops working with the old key"
            );
            context.warn(None, Code::TokensKeepOldKey, problem);
            continue;
        }
        api.clear_token(&secret).await?;
        let look = async || {
            Ok(match api.has_token(&secret).await? {
                true => Progress::Done,
                false => Progress::Waiting(format!("the Secret {secret} has no new token")),
            })
        };
        await_api(limit, look).await?;
        renewed.push(secret);
    }
    if !renewed.is_empty() {
        let names = some_of(renewed, usize::MAX);
        context.note(None, format!("these Secrets have new tokens, and copies of the old ones will stop working: {names}"));
    }
    Ok(())
}

pub async fn await_serving_certificate(
    context: &Context,
    host: HostId,
    path: &str,
    limit: Duration,
) -> Result<(), StepError> {
    let look = async || {
        let found = context
            .run(host, Op::Survivors(vec![path.to_owned()]))
            .await?;
        if !answer::paths(&found).is_empty() {
            return Ok(Progress::Done);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok(Progress::waiting(
            "waiting for k0s to approve the kubelet's serving certificate",
        ))
    };
    context.wait(host, StepName::Keys, limit, look).await
}
