//! Wire types, clients and servers generated from the `.proto` files beside this crate.
//!
//! Messages gain fields over time, so build them with `..Default::default()`.

#![allow(missing_docs, clippy::all, clippy::pedantic, clippy::restriction)]

/// OpenCue: the state of a host, and what is booked on it.
pub mod host {
    tonic::include_proto!("host");
}

/// OpenCue: what an agent tells its scheduler.
pub mod report {
    tonic::include_proto!("report");
}

/// OpenCue: what a scheduler asks of an agent.
pub mod rqd {
    tonic::include_proto!("rqd");
}

/// OpenCue: which scheduler books a show.
pub mod show {
    tonic::include_proto!("show");
}

/// framewarden's own API.
pub mod framewarden {
    pub mod v1 {
        tonic::include_proto!("framewarden.v1");
    }
}

pub use framewarden::v1;

/// An encoded `FileDescriptorSet` of all the files, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");
