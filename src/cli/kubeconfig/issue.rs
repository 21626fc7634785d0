//! `--issue`: a short-lived certificate for someone who is not the administrator. Its key is made
//! here, and goes to no host.

use std::time::{Duration, UNIX_EPOCH};

use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::asn1::{SetOfVec, Utf8StringRef};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::rfc4519;
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{Any, EncodePem};
use x509_cert::name::{RdnSequence, RelativeDistinguishedName};
use x509_cert::request::{CertReq, CertReqInfo, Version};

use crate::api::{Api, ApiError, Signing};
use crate::cli::{fleet, session};
use crate::event::RunError;
use crate::exec::Driver;
use crate::facts::certificate::Certificate;
use crate::pki::{Key, PkiError};
use crate::retry::{self, GaveUp, Progress};
use crate::{digest, report};

/// Kubernetes signs for no less, and counts the seconds in 32 bits.
const LIFETIMES: std::ops::RangeInclusive<u64> = 600..=i32::MAX as u64;
const USUAL_LIFETIME: Duration = Duration::from_secs(8 * 3600);
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Identity {
    /// In place of the administrator's, make a certificate for this user; only `rotate ca` revokes it
    #[arg(long, value_name = "NAME", value_parser = user)]
    pub issue: Option<String>,
    /// A group for that user; may be repeated
    #[arg(long, value_name = "GROUP", requires = "issue", value_parser = group)]
    group: Vec<String>,
    /// How long that certificate lasts, 10m at least [default: 8h]
    #[arg(long, value_name = "DURATION", requires = "issue", value_parser = lifetime)]
    expires: Option<Duration>,
}

fn name(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        name if name.is_empty() || name.contains(char::is_control) => {
            Err("give a name on one line")
        }
        name => Ok(name.to_owned()),
    }
}

fn user(text: &str) -> Result<String, &'static str> {
    match name(text)? {
        name if name.starts_with("system:") => Err("that is a name of Kubernetes' own components"),
        name => Ok(name),
    }
}

fn group(text: &str) -> Result<String, &'static str> {
    match name(text)? {
        name if name == "system:masters" => {
            Err("no rule limits that group; bind the role cluster-admin to one of your own")
        }
        name => Ok(name),
    }
}

fn lifetime(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text).map_err(|error| error.to_string())? {
        time if LIFETIMES.contains(&time.as_secs()) => Ok(time),
        _ => Err(
            "Kubernetes signs for ten minutes at least, and as a rule for a year at most"
                .to_owned(),
        ),
    }
}

/// Both in PEM.
pub struct Credentials {
    pub certificate: String,
    pub key: String,
}

#[derive(Debug, thiserror::Error)]
enum IssueError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error(transparent)]
    GaveUp(#[from] GaveUp),
    #[error("the cluster did not sign the certificate: {0}")]
    Refused(String),
}

fn attribute(
    oid: ObjectIdentifier,
    text: &str,
) -> x509_cert::der::Result<RelativeDistinguishedName> {
    let value = Any::from(Utf8StringRef::new(text)?);
    Ok(SetOfVec::try_from([AttributeTypeAndValue { oid, value }])?.into())
}

/// A new key, and a request that is signed with it, both in PEM.
fn key_and_request(user: &str, groups: &[String]) -> Result<(String, String), PkiError> {
    let key = Key::new()?;
    let names = groups.iter().map(|group| attribute(rfc4519::O, group));
    let names = names.chain([attribute(rfc4519::CN, user)]);
    let info = CertReqInfo {
        version: Version::V1,
        subject: RdnSequence(names.collect::<Result<_, _>>()?),
        public_key: key.public()?,
        attributes: SetOfVec::new(),
    };
    let (algorithm, signature) = key.sign(&info)?;
    let request = CertReq {
        info,
        algorithm,
        signature,
    };
    Ok((key.pem, request.to_pem(LineEnding::LF)?))
}

async fn collect(api: &Api, name: &str, certificate: &mut String) -> Result<Progress, IssueError> {
    match api.signing(name).await? {
        Signing::Pending => Ok(Progress::waiting(
            "kube-controller-manager has not signed the request",
        )),
        Signing::Refused(why) => Err(IssueError::Refused(why)),
        Signing::Issued(pem) => {
            *certificate = pem;
            Ok(Progress::Done)
        }
    }
}

async fn sign(
    api: &Api,
    name: &str,
    request: &str,
    lifetime: Duration,
) -> Result<String, IssueError> {
    api.request_certificate(name, request, lifetime).await?;
    let mut certificate = String::new();
    retry::until(
        PATIENCE,
        async || collect(api, name, &mut certificate).await,
        |_| {},
    )
    .await?;
    Ok(certificate)
}

impl Identity {
    async fn obtain(&self, driver: &Driver, user: &str) -> Result<Credentials, RunError> {
        let (key, request) = key_and_request(user, &self.group).map_err(RunError::not_begun)?;
        let name = format!("muster-{}", digest::nonce());
        let signing = sign(
            driver.api(),
            &name,
            &request,
            self.expires.unwrap_or(USUAL_LIFETIME),
        );
        let signed = driver.stop().unless_requested(signing).await;
        // Kubernetes deletes one that is left within a day.
        let _ = driver.api().delete_signing_request(&name).await;
        let certificate = signed
            .ok_or(RunError::Stopped)?
            .map_err(RunError::not_begun)?;
        Ok(Credentials { certificate, key })
    }

    /// The history has the run, as nothing else in the cluster tells who was given access.
    pub async fn issue_to(&self, driver: &Driver, user: &str) -> Result<Credentials, RunError> {
        let recorders = fleet::recorders(&driver.cluster);
        let holder = session::holder();
        let credentials = driver
            .recorded(&recorders, &holder, self.obtain(driver, user))
            .await?;
        // The signer may give less time than was asked for.
        if let Some(issued) = Certificate::all_in("", &credentials.certificate).first() {
            let until = UNIX_EPOCH + Duration::from_secs(issued.until.unsigned_abs());
            report::err(format!(
                "The certificate of {user} is valid until {}, and only `muster rotate ca` revokes it. It may do what RBAC bindings give that user and its groups, so remove those to withdraw its access.",
                humantime::format_rfc3339_seconds(until)
            ));
        }
        Ok(credentials)
    }
}
