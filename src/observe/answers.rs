//! Answers and failures, as facts.

use std::collections::BTreeMap;

use crate::api::ApiError;
use crate::config::HostId;
use crate::facts::objects::Comparison;
use crate::facts::{Cause, HostFacts, Known};
use crate::host::{HostError, Machine, Op};
use crate::retry;

pub type Answers = BTreeMap<HostId, Known<HostFacts>>;

pub fn known<T>(answer: Result<Option<T>, ApiError>) -> Known<T> {
    match answer {
        Ok(found) => found.into(),
        Err(error) => Known::Unknown(error.cause()),
    }
}

/// What a failed dry run says about the object that it was for.
pub fn refused(error: ApiError) -> Known<Comparison> {
    match error {
        ApiError::Refused {
            status: 400..500,
            message,
        } => Known::Is(Comparison::Rejected(message)),
        other => Known::Unknown(other.cause()),
    }
}

pub fn answered<T>(answer: Result<T, HostError>) -> Known<T> {
    match answer {
        Ok(facts) => Known::Is(facts),
        Err(error) if error.is_transient() => Known::Unknown(Cause::Unreachable(error.to_string())),
        Err(error) => Known::Unknown(Cause::Failed(error.to_string())),
    }
}

/// `read` gives `None` for an answer that is not whole.
pub async fn ask<T>(
    machine: &dyn Machine,
    op: &Op,
    read: impl Fn(&[u8]) -> Option<T>,
) -> Result<T, HostError> {
    let attempts = retry::ONCE_MORE.run(
        async || read(&machine.run(op).await?).ok_or(HostError::CutShort),
        |error| matches!(error, HostError::Dropped(_) | HostError::CutShort).into(),
    );
    attempts.await
}
