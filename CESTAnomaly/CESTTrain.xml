<?xml version="1.0" encoding="UTF-8"?>
<executable>
  <category>SpinScout.Batch</category>
  <title>CEST Train</title>
  <description>Train and calibrate a detector on healthy exams.</description>
  <version>0.1.0</version>
  <license>MIT</license>
  <contributor>The SpinScout contributors</contributor>
  <parameters>
    <label>Input</label>
    <description>The job's input, as nodes or paths.</description>
    <string>
      <name>exams</name>
      <longflag>exams</longflag>
      <label>Healthy exams</label>
      <description>Folders or files, one per animal, with | between.</description>
    </string>
  </parameters>
  <parameters>
    <label>Output</label>
    <description>The job's output, as nodes or paths.</description>
    <file fileExtensions=".safetensors">
      <name>output</name>
      <longflag>output</longflag>
      <label>Model</label>
      <description>The file to write.</description>
      <channel>output</channel>
    </file>
  </parameters>
  <parameters>
    <label>Detection</label>
    <description>Detection settings.</description>
    <string-enumeration>
      <name>detector</name>
      <longflag>detector</longflag>
      <label>Detector</label>
      <description>Kind of detector.</description>
      <default>mamba</default>
      <element>mamba</element>
      <element>mahalanobis</element>
      <element>gmm</element>
      <element>autoencoder</element>
    </string-enumeration>
    <string-enumeration>
      <name>preset</name>
      <longflag>preset</longflag>
      <label>Preset</label>
      <description>`paper` is Mamba-AE as published.</description>
      <default>default</default>
      <element>default</element>
      <element>paper</element>
    </string-enumeration>
    <string>
      <name>epochs</name>
      <longflag>epochs</longflag>
      <label>Epochs</label>
      <description>Passes over the voxels, instead of the preset's number.</description>
    </string>
  </parameters>
  <parameters advanced="true">
    <label>Computing</label>
    <description>Computing settings.</description>
    <string-enumeration>
      <name>device</name>
      <longflag>device</longflag>
      <label>Device</label>
      <description>Where the networks run; auto takes CUDA where it works.</description>
      <default>auto</default>
      <element>auto</element>
      <element>cpu</element>
      <element>cuda</element>
      <element>mps</element>
    </string-enumeration>
    <string>
      <name>seed</name>
      <longflag>seed</longflag>
      <label>Seed</label>
      <description>The same seed gives the same result on the same machine.</description>
      <default>0</default>
    </string>
  </parameters>
  <parameters advanced="true">
    <label>Processing</label>
    <description>Processing settings.</description>
    <string-enumeration>
      <name>motion</name>
      <longflag>motion</longflag>
      <label>Motion</label>
      <description>Correct rigid motion between frames.</description>
      <default>true</default>
      <element>true</element>
      <element>false</element>
    </string-enumeration>
    <string-enumeration>
      <name>denoise</name>
      <longflag>denoise</longflag>
      <label>Denoise</label>
      <description>Denoising method.</description>
      <default>iris</default>
      <element>iris</element>
      <element>iris-paper</element>
      <element>mppca</element>
      <element>mlsvd</element>
      <element>svd</element>
      <element>none</element>
    </string-enumeration>
  </parameters>
  <parameters advanced="true">
    <label>Reading</label>
    <description>Reading settings.</description>
    <file>
      <name>offsets</name>
      <longflag>offsets</longflag>
      <label>Offsets</label>
      <description>Offset list, in frame order: text, CSV, xlsx or a sidecar.</description>
      <channel>input</channel>
    </file>
    <string-enumeration>
      <name>offset_unit</name>
      <longflag>offset_unit</longflag>
      <label>Offset unit</label>
      <description>Unit of a list that states none.</description>
      <default>stated</default>
      <element>stated</element>
      <element>ppm</element>
      <element>hz</element>
    </string-enumeration>
    <string>
      <name>offset_parameter</name>
      <longflag>offset_parameter</longflag>
      <label>Offset parameter</label>
      <description>Bruker parameter that holds the offsets.</description>
    </string>
    <string>
      <name>variable</name>
      <longflag>variable</longflag>
      <label>Variable</label>
      <description>A .mat variable's role: series, offsets, m0, mask, b0map, b1map or t1map. Put | between several.</description>
    </string>
    <string>
      <name>field_strength</name>
      <longflag>field_strength</longflag>
      <label>Field strength</label>
      <description>Field in tesla, where the file has none.</description>
    </string>
    <string>
      <name>voxel_size</name>
      <longflag>voxel_size</longflag>
      <label>Voxel size</label>
      <description>Voxel size of a .mat file, such as 0.2x0.2x1.</description>
    </string>
  </parameters>
  <parameters advanced="true">
    <label>Scans</label>
    <description>Scans settings.</description>
    <string>
      <name>scans</name>
      <longflag>scans</longflag>
      <label>Scans</label>
      <description>The CEST scans to use, such as 4,5,6.</description>
    </string>
    <string>
      <name>wassr</name>
      <longflag>wassr</longflag>
      <label>WASSR</label>
      <description>WASSR scan.</description>
    </string>
    <string>
      <name>wasabi</name>
      <longflag>wasabi</longflag>
      <label>WASABI</label>
      <description>WASABI scan, for B0 and B1.</description>
    </string>
    <string>
      <name>m0</name>
      <longflag>m0</longflag>
      <label>M0</label>
      <description>Unsaturated scan (S0).</description>
    </string>
    <file>
      <name>b0map</name>
      <longflag>b0map</longflag>
      <label>B0 map</label>
      <description>Map of the water frequency in ppm.</description>
      <channel>input</channel>
    </file>
    <string>
      <name>mask</name>
      <longflag>mask</longflag>
      <label>Mask</label>
      <description>One mask for all exams, or one for each, in order. Put | between several.</description>
    </string>
  </parameters>
</executable>
