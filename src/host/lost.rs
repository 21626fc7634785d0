//! A host that the operator has given up. Waiting for it in every round would prolong an outage.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::{Attempt, Holder, HostError, HttpRequest, Machine, Op, Response};
use crate::facts::Endpoint;

const PATIENCE: Duration = Duration::from_secs(2);

/// It is tried once, briefly. One that answers after all is a host like any other.
pub struct Lost {
    machine: Arc<dyn Machine>,
    answers: OnceCell<bool>,
}

impl Lost {
    pub fn new(machine: Arc<dyn Machine>) -> Self {
        Self {
            machine,
            answers: OnceCell::new(),
        }
    }

    async fn reach(&self) -> Result<&dyn Machine, HostError> {
        let trial = async || {
            let asked = timeout(PATIENCE, self.machine.run(&Op::Read(Vec::new()))).await;
            matches!(asked, Ok(Ok(_)))
        };
        if *self.answers.get_or_init(trial).await {
            Ok(&*self.machine)
        } else {
            Err(HostError::Unreachable("it is named as lost".to_owned()))
        }
    }
}

#[async_trait]
impl Machine for Lost {
    async fn run(&self, op: &Op) -> Result<Vec<u8>, HostError> {
        self.reach().await?.run(op).await
    }

    async fn cancel(&self) -> Result<(), HostError> {
        self.machine.cancel().await
    }

    async fn request(
        &self,
        endpoint: &Endpoint,
        request: &HttpRequest,
    ) -> Result<Response, HostError> {
        self.reach().await?.request(endpoint, request).await
    }

    async fn lock(&self, holder: &Holder) -> Result<Attempt, HostError> {
        self.reach().await?.lock(holder).await
    }
}
