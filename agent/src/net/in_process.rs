//! Calling a service of this very process, with no socket that another could reach.

use hyper::Request;
use tonic::{body::Body, service::Routes};
use tower::ServiceExt;

use super::{Caller, Channel, Peer, Rights};

/// Its calls are `peer`'s, and have full rights.
pub(crate) fn in_process(routes: Routes, peer: Peer) -> Channel {
    let caller = Caller { peer, rights: Rights::All };
    let authorized = routes.prepare().map_request(move |mut request: Request<Body>| {
        request.extensions_mut().insert(caller.clone());
        request
    });
    Channel::new(authorized.map_err(|never| match never {}))
}
