//! Linux's connection tracking, sockets and network namespaces. Nothing here knows of Kubernetes.

pub mod conntrack;
pub mod namespace;
mod netlink;
pub mod sockets;
