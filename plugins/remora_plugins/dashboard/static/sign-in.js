// An older Ray's UI knows of no token, so our page asks for it and then comes back here.

const { status } = await fetch("remora/v1/status");
if (status === 401 || status === 403) location.replace(`../?then=dashboard${location.hash}`);
