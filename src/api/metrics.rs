//! What the API servers have counted.

use std::collections::BTreeSet;

use super::{Api, ApiError, get};
use crate::config::HostId;
use crate::facts::DeprecatedApi;

impl Api {
    /// Each API server knows only of its own clients, so all of `controllers` are asked.
    pub async fn deprecated_apis(
        &self,
        controllers: Vec<HostId>,
    ) -> Result<BTreeSet<DeprecatedApi>, ApiError> {
        let mut apis = BTreeSet::new();
        for controller in controllers.into_iter().filter_map(|id| self.controller(id)) {
            let metrics = controller.ask(&controller.api, &get("/metrics")).await?;
            apis.extend(
                String::from_utf8_lossy(&metrics)
                    .lines()
                    .filter_map(DeprecatedApi::parse),
            );
        }
        Ok(apis)
    }
}
