//! The steps of a move, at their places in a restart.

use super::Relocation;
use crate::config::Host;
use crate::k8s::resources::NodeName;
use crate::plan::diff::Target;
use crate::plan::scope::Scope;
use crate::plan::task::install;
use crate::plan::{Change, NodeMove, Step};

impl Relocation {
    fn node_move(&self, twin: Option<&NodeName>) -> Option<NodeMove> {
        Some(NodeMove {
            node: self.node.clone()?,
            twin: twin.cloned(),
        })
    }

    /// Whether the Node keeps its name, and gets another address.
    pub fn readdresses(&self) -> bool {
        self.has_new_node_address && self.new_name.is_none()
    }

    fn this_move(&self) -> Option<NodeMove> {
        if !self.has_new_node_address && self.new_name.is_none() {
            return None;
        }
        self.node_move(self.new_name.as_ref())
    }

    /// Whether a Node that exists gets another name or address.
    pub fn moves_node(&self) -> bool {
        self.this_move().is_some()
    }

    pub fn delete_old_twin(&self) -> Option<Step> {
        self.node_move(Some(self.old_twin.as_ref()?))
            .map(Step::FinishMove)
    }

    /// Comes last before the commit, so that a copy has the Node's cordon and its baseline.
    pub fn begin(&self) -> Option<Step> {
        self.this_move().map(Step::BeginMove)
    }

    /// Comes before the pod check, which needs the network plugin.
    pub fn finish_readdressing(&self) -> Option<Step> {
        self.readdresses()
            .then(|| self.node_move(None))?
            .map(Step::FinishMove)
    }

    /// Comes once the change is confirmed, as a rollback needs the old Node.
    pub fn finish_renaming(&self, host: &Host) -> Vec<Step> {
        let (Some(old), Some(new)) = (&self.node, &self.new_name) else {
            return Vec::new();
        };
        let control_node = host
            .role
            .is_controller()
            .then(|| Step::DeleteControlNode(old.clone()));
        let finish = Step::FinishMove(NodeMove {
            node: new.clone(),
            twin: Some(old.clone()),
        });
        control_node.into_iter().chain([finish]).collect()
    }

    pub fn abandon(&self) -> Option<Step> {
        self.this_move().map(Step::FinishMove)
    }

    /// All that is left where the host's process is right already.
    pub fn without_restart(&self) -> Vec<Step> {
        let member = self.member.clone().map(Step::MoveMember);
        [member, self.delete_old_twin(), self.finish_readdressing()]
            .into_iter()
            .flatten()
            .collect()
    }
}

/// Has the kubelet ask for a new certificate, as k0s has it do wherever it finds no kubeconfig. A
/// controller's asks as the administrator, and a worker's with a join token.
pub struct Rejoin {
    pub stage_token: Option<Step>,
    pub changes: Vec<Change>,
}

impl Rejoin {
    pub fn of(scope: &Scope, host: &Host, target: &Target) -> Self {
        let (paths, mut changes) = (&target.desired.paths, Vec::new());
        if target.desired.rejoins {
            let kubeconfig = paths.kubelet_conf();
            let certificate = format!("{}/pki/kubelet-client-current.pem", paths.kubelet_dir);
            changes
                .extend([kubeconfig, certificate].map(|path| Change::Remove(target.place(&path))));
        }
        if target.desired.leaves_ca() {
            changes.push(Change::Remove(target.place(&paths.serving_certificate())));
        }
        let takes_token =
            target.desired.rejoins && !host.role.is_controller() && !host.uploads(&paths.token);
        if takes_token {
            changes.push(Change::Put(target.place(&paths.token)));
        }
        Self {
            stage_token: takes_token
                .then(|| install::stage_token(scope.inputs.cluster, host, target)),
            changes,
        }
    }
}
