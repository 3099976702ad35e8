# The image that `make image` builds without Docker.
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION=dev
RUN make programs ARCHS="${TARGETARCH:-$(go env GOARCH)}" VERSION="$VERSION" && mv dist/linux-* /out

FROM scratch
COPY --from=build /out/ /
USER 65532:65532
ENTRYPOINT ["/bitspan"]
