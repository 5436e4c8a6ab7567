//! The identity of a caller.

use tonic::Status;

/// What a token's holder may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Submits jobs, and sees and controls their own.
    Researcher,
    /// Sees and controls every job.
    Admin,
    /// One of Forage's own services.
    Worker,
}

/// Who made a request.
#[derive(Clone, Debug)]
pub struct Caller {
    pub name: String,
    pub role: Role,
}

impl Caller {
    /// The caller that the server put in the request's extensions when it checked the token.
    pub fn of<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("the caller is unknown"))
    }

    /// Whether this caller may see and control a job that belongs to `owner`.
    pub fn may_see(&self, owner: &str) -> bool {
        self.role == Role::Admin || self.name == owner
    }
}
