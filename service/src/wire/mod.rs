//! Conversions between the domain's types and their messages. Wire types go no further in than this.

mod example;
mod group;
mod task;

use tonic::Status;

pub use self::group::rankings;

pub trait Wire: Sized {
    type Message;

    fn to_wire(self) -> Self::Message;

    /// Fails with `INVALID_ARGUMENT` on a malformed message.
    fn from_wire(message: Self::Message) -> Result<Self, Status>;
}

impl<T: Wire> Wire for Vec<T> {
    type Message = Vec<T::Message>;

    fn to_wire(self) -> Self::Message {
        self.into_iter().map(T::to_wire).collect()
    }

    fn from_wire(message: Self::Message) -> Result<Self, Status> {
        message.into_iter().map(T::from_wire).collect()
    }
}

impl<T: Wire> Wire for Option<T> {
    type Message = Option<T::Message>;

    fn to_wire(self) -> Self::Message {
        self.map(T::to_wire)
    }

    fn from_wire(message: Self::Message) -> Result<Self, Status> {
        message.map(T::from_wire).transpose()
    }
}

/// Converts a field that must be present.
pub fn required<T: Wire>(field: Option<T::Message>, name: &str) -> Result<T, Status> {
    T::from_wire(field.ok_or_else(|| Status::invalid_argument(format!("{name} is missing")))?)
}

/// Converts a struct whose message has the same fields. Those after `nested` are themselves [`Wire`].
macro_rules! same_fields {
    ($name:ident: $($plain:ident),* $(; nested $($nested:ident),*)?) => {
        impl Wire for $name {
            type Message = forage_proto::v1::$name;

            fn to_wire(self) -> Self::Message {
                Self::Message { $($plain: self.$plain,)* $($($nested: self.$nested.to_wire(),)*)? }
            }

            fn from_wire(message: Self::Message) -> Result<Self, Status> {
                Ok(Self { $($plain: message.$plain,)* $($($nested: Wire::from_wire(message.$nested)?,)*)? })
            }
        }
    };
}
use same_fields;
