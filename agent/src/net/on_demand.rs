//! A service that is rarely called, and takes no memory meanwhile.

use std::{
    convert::Infallible,
    fmt::Display,
    task::{Context, Poll},
};

use hyper::{Request, Response};
use tonic::{Status, body::Body, codegen::BoxFuture, server::NamedService};
use tower::{Service, ServiceExt};

/// Builds its service anew for each call.
pub(crate) struct OnDemand<S, E>(pub(crate) fn() -> Result<S, E>);

impl<S, E> Clone for OnDemand<S, E> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<S: NamedService, E> NamedService for OnDemand<S, E> {
    const NAME: &'static str = S::NAME;
}

impl<S, E: Display> Service<Request<Body>> for OnDemand<S, E>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send>,
    S: Send + 'static,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        match self.0() {
            Ok(service) => Box::pin(service.oneshot(request)),
            Err(error) => {
                Box::pin(std::future::ready(Ok(Status::internal(error.to_string()).into_http())))
            }
        }
    }
}
